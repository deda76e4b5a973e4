#include "backends/cpu/gemm/half_weights.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstring>

#include "backends/cpu/gemm/simd/row_tiles.h"
#include "base/checked.h"

namespace npurt::cpu {
namespace {

// Both round to nearest, and ties to even. store_double() would take most of the first run's time.
uint16_t to_bfloat16(float x) {
  const auto bits = std::bit_cast<uint32_t>(x);
  return std::isnan(x) ? 0x7fc0 : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}

// A finite `x` is within float16's range.
uint16_t to_float16(float x) {
  const float magnitude = std::abs(x);
  const auto bits = std::bit_cast<uint32_t>(magnitude);
  const uint32_t sign = std::signbit(x) ? 0x8000 : 0;
  if (!std::isfinite(x)) return sign | (std::isnan(x) ? 0x7e00 : 0x7c00);
  // The last bit of 0.5 is worth the least subnormal number.
  if (magnitude < 0x1p-14F) return sign | (std::bit_cast<uint32_t>(magnitude + 0.5F) & 0x7ff);
  return sign | (bits - ((127 - 15) << 23) + 0xfff + (bits >> 13 & 1)) >> 13;
}

}  // namespace

HalfWeights::HalfWeights(const MicroKernel& kernel, const Source& source)
    : kernel_(kernel),
      channels_(source.depth / source.taps),
      taps_(source.taps),
      panel_stride_(round_up(source.depth, 32) * 16),
      panels_(source.panels * panel_stride_ * int64_t{sizeof(uint16_t)} + kReadAheadBytes),
      scales_(source.panels * 16 * int64_t{sizeof(float)}) {
  std::memset(panels_.data(), 0, panels_.size());
  for (int64_t panel = 0; panel < source.panels; ++panel) {
    narrow_panel(source.data + panel * source.panel_stride,
                 reinterpret_cast<uint16_t*>(panels_.data()) + panel * panel_stride_,
                 reinterpret_cast<float*>(scales_.data()) + panel * 16);
  }
}

void HalfWeights::narrow_panel(const float* source, uint16_t* panel, float* scales) const {
  const int64_t depth = channels_ * taps_;
  std::fill_n(scales, 16, 1.0F);
  const bool is_f16 = kernel_.types.b == DType::kF16;
  if (is_f16) {
    std::array<float, 16> largest{};
    for (int64_t i = 0; i < depth * 16; ++i) {
      if (std::isfinite(source[i])) largest[i % 16] = std::max(largest[i % 16], std::abs(source[i]));
    }
    for (size_t i = 0; i < 16; ++i)
      scales[i] =
          std::bit_cast<float>(divisor_bits(std::bit_cast<uint32_t>(largest[i]), kFloat16ColumnExponent));
  }
  std::array<float, 16> factors{};
  for (size_t i = 0; i < 16; ++i) factors[i] = 1 / scales[i];
  const int64_t packed = kernel_.tile.packed_depths;
  for (int64_t k = 0; k < depth; ++k) {
    const float* from = source + source_depth(k) * 16;
    uint16_t* to = panel + k / packed * packed * 16 + k % packed;
    for (int64_t i = 0; i < 16; ++i)
      to[i * packed] = is_f16 ? to_float16(from[i] * factors[i]) : to_bfloat16(from[i]);
  }
}

HalfPanels HalfWeights::from(int64_t panel, int64_t depth) const {
  return {.data = reinterpret_cast<const uint16_t*>(panels_.data()) + panel * panel_stride_ + depth * 16,
          .panel_stride = panel_stride_,
          .scales = reinterpret_cast<const float*>(scales_.data()) + panel * 16};
}

}  // namespace npurt::cpu
