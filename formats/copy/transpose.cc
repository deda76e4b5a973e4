#include "formats/copy/transpose.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>

#include "base/error.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "formats/copy/transpose.cc"
#include <hwy/foreach_target.h>
// Compiled once for each target, so it comes after foreach_target.h.
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace npurt {
namespace HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

// Interleaving works within 16-byte blocks, so the unit of work is a square with that side.
template <typename T>
constexpr int kSide = 16 / sizeof(T);

template <typename T>
struct Matrix {
  T* data;
  int64_t stride;

  T* at(int64_t row, int64_t column) const { return data + row * stride + column; }
};

// Each round is a perfect shuffle, and log2(side) of them transpose the square in every block.
template <typename D, int kCount>
HWY_INLINE void transpose_squares(D d, hn::Vec<D> (&rows)[kCount]) {
#pragma GCC unroll 4
  for (int round = 1; round < kCount; round *= 2) {
    hn::Vec<D> next[kCount];
#pragma GCC unroll 8
    for (int i = 0; i < kCount / 2; ++i) {
      next[2 * i] = hn::InterleaveLower(d, rows[i], rows[i + kCount / 2]);
      next[2 * i + 1] = hn::InterleaveUpper(d, rows[i], rows[i + kCount / 2]);
    }
#pragma GCC unroll 16
    for (int i = 0; i < kCount; ++i) rows[i] = next[i];
  }
}

// One square, or two that share vectors: one above the other (kDown is 2) or side by side (kAcross is 2).
template <int kDown, int kAcross, typename T>
HWY_INLINE void transpose_tile(Matrix<const T> source, Matrix<T> target) {
  const hn::FixedTag<T, kSide<T> * kDown * kAcross> d;
  const hn::Full128<T> block;
  hn::Vec<decltype(d)> rows[kSide<T>];
#pragma GCC unroll 16
  for (int i = 0; i < kSide<T>; ++i) {
    if constexpr (kDown == 2) {
      rows[i] =
          hn::Combine(d, hn::LoadU(block, source.at(kSide<T> + i, 0)), hn::LoadU(block, source.at(i, 0)));
    } else {
      rows[i] = hn::LoadU(d, source.at(i, 0));
    }
  }
  transpose_squares(d, rows);
#pragma GCC unroll 16
  for (int i = 0; i < kSide<T>; ++i) {
    if constexpr (kAcross == 2) {
      hn::StoreU(hn::LowerHalf(block, rows[i]), block, target.at(i, 0));
      hn::StoreU(hn::UpperHalf(block, rows[i]), block, target.at(kSide<T> + i, 0));
    } else {
      hn::StoreU(rows[i], d, target.at(i, 0));
    }
  }
}

// False if not even one tile fits. A last tile that would overhang is moved back over its neighbour.
template <int kDown, int kAcross, typename T>
bool transpose_by_tiles(int64_t rows, int64_t columns, Matrix<const T> source, Matrix<T> target) {
  constexpr int kRows = kSide<T> * kDown;
  constexpr int kColumns = kSide<T> * kAcross;
  if (rows < kRows || columns < kColumns) return false;
  for (int64_t next_row = 0; next_row < rows; next_row += kRows) {
    const int64_t row = std::min(next_row, rows - kRows);
    for (int64_t next_column = 0; next_column < columns; next_column += kColumns) {
      const int64_t column = std::min(next_column, columns - kColumns);
      transpose_tile<kDown, kAcross, T>({source.at(row, column), source.stride},
                                        {target.at(column, row), target.stride});
    }
  }
  return true;
}

// RGB pixels to planes, or back: too narrow for a square, and too common to leave to scalar code.
template <typename T>
bool transpose_triples(int64_t rows, int64_t columns, Matrix<const T> source, Matrix<T> target) {
  const hn::Full128<T> d;
  const bool to_planes = columns == 3 && source.stride == 3;
  const int64_t pixels = to_planes ? rows : columns;
  if (pixels < kSide<T> || !(to_planes || (rows == 3 && target.stride == 3))) return false;
  for (int64_t next = 0; next < pixels; next += kSide<T>) {
    const int64_t pixel = std::min(next, pixels - kSide<T>);
    if (to_planes) {
      hn::Vec<decltype(d)> planes[3];
      hn::LoadInterleaved3(d, source.at(pixel, 0), planes[0], planes[1], planes[2]);
      for (int i = 0; i < 3; ++i) hn::StoreU(planes[i], d, target.at(i, pixel));
    } else {
      hn::StoreInterleaved3(hn::LoadU(d, source.at(0, pixel)), hn::LoadU(d, source.at(1, pixel)),
                            hn::LoadU(d, source.at(2, pixel)), d, target.at(pixel, 0));
    }
  }
  return true;
}

template <typename T>
void transpose_as(int64_t rows, int64_t columns, const void* source_data, int64_t source_stride,
                  void* target_data, int64_t target_stride) {
  const Matrix<const T> source{static_cast<const T*>(source_data), source_stride};
  const Matrix<T> target{static_cast<T*>(target_data), target_stride};
#if HWY_MAX_BYTES >= 32
  if (transpose_by_tiles<2, 1>(rows, columns, source, target)) return;
  if (transpose_by_tiles<1, 2>(rows, columns, source, target)) return;
#endif
  if (transpose_by_tiles<1, 1>(rows, columns, source, target)) return;
  if (transpose_triples(rows, columns, source, target)) return;
  for (int64_t row = 0; row < rows; ++row) {
    for (int64_t column = 0; column < columns; ++column) {
      std::memcpy(target.at(column, row), source.at(row, column), sizeof(T));
    }
  }
}

// By log2 of the element's bytes.
constexpr std::array<TransposeFunction, 4> kTransposes{transpose_as<uint8_t>, transpose_as<uint16_t>,
                                                       transpose_as<uint32_t>, transpose_as<uint64_t>};

}  // namespace
}  // namespace HWY_NAMESPACE
}  // namespace npurt
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace npurt {

TransposeFunction transpose_function(int64_t element_bytes, Isa isa) {
  const auto bytes = static_cast<uint64_t>(element_bytes);
  if (bytes > 8 || !std::has_single_bit(bytes)) {
    fail(ErrorCode::kInternal, "cannot transpose elements of {} bytes", element_bytes);
  }
  return NPURT_FOR_ISA(isa, kTransposes)[std::countr_zero(bytes)];
}

TransposeFunction transpose_function(int64_t element_bytes) {
  static const Isa isa = default_isa();
  return transpose_function(element_bytes, isa);
}

}  // namespace npurt
#endif
