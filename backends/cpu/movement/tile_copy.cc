#include "backends/cpu/movement/tile_copy.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "formats/copy/transpose.h"
#include "fusion/layout/weight_layouts.h"

namespace npurt::cpu {
namespace {

// With the size known, each copy is a few moves and no call.
template <size_t kBytes>
void copy_pieces(int64_t count, const std::byte* from, int64_t from_step, std::byte* to, int64_t to_step) {
  for (int64_t i = 0; i < count; ++i) std::memcpy(to + i * to_step, from + i * from_step, kBytes);
}

void copy_pieces(int64_t bytes, int64_t count, const std::byte* from, int64_t from_step, std::byte* to,
                 int64_t to_step) {
  switch (bytes) {
    case 1:
      return copy_pieces<1>(count, from, from_step, to, to_step);
    case 2:
      return copy_pieces<2>(count, from, from_step, to, to_step);
    case 4:
      return copy_pieces<4>(count, from, from_step, to, to_step);
    case 8:
      return copy_pieces<8>(count, from, from_step, to, to_step);
    case kBlock * sizeof(float):
      return copy_pieces<kBlock * sizeof(float)>(count, from, from_step, to, to_step);
    default:
      for (int64_t i = 0; i < count; ++i) std::memcpy(to + i * to_step, from + i * from_step, bytes);
  }
}

}  // namespace

void copy_tile(int64_t element_bytes, int64_t outer, int64_t inner, Strided<const std::byte> from,
               Strided<std::byte> to) {
  const bool rows_are_runs = inner > 1 && from.inner == 1 && to.inner == 1;
  if (!rows_are_runs && (outer > inner || (outer > 1 && from.outer == 1 && to.outer == 1))) {
    std::swap(outer, inner);
    std::swap(from.outer, from.inner);
    std::swap(to.outer, to.inner);
  }
  if (from.inner == 1 && to.inner == 1) {
    if (from.outer == inner && to.outer == inner) inner *= std::exchange(outer, 1);
    copy_pieces(inner * element_bytes, outer, from.data, from.outer * element_bytes, to.data,
                to.outer * element_bytes);
  } else if (outer > 1 && from.inner == 1 && to.outer == 1) {
    transpose(element_bytes, outer, inner, from.data, from.outer, to.data, to.inner);
  } else if (outer > 1 && from.outer == 1 && to.inner == 1) {
    transpose(element_bytes, /*rows=*/inner, /*columns=*/outer, from.data, from.inner, to.data, to.outer);
  } else {
    for (int64_t o = 0; o < outer; ++o) {
      copy_pieces(element_bytes, inner, from.data + o * from.outer * element_bytes,
                  from.inner * element_bytes, to.data + o * to.outer * element_bytes,
                  to.inner * element_bytes);
    }
  }
}

void pack_panels(const float* matrix, int64_t depth, int64_t depth_stride, int64_t columns,
                 int64_t column_stride, float* panels) {
  for (int64_t first = 0; first < columns; first += kBlock, panels += depth * kBlock) {
    const int64_t width = std::min(kBlock, columns - first);
    if (width < kBlock) std::fill_n(panels, depth * kBlock, 0.0F);
    copy_tile(
        sizeof(float), depth, width,
        {reinterpret_cast<const std::byte*>(matrix + first * column_stride), depth_stride, column_stride},
        {reinterpret_cast<std::byte*>(panels), kBlock, 1});
  }
}

}  // namespace npurt::cpu
