#include "backends/cpu/select/simd/running_sums.h"

#include <algorithm>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/select/simd/running_sums.cc"
#include <hwy/foreach_target.h>

#include "backends/cpu/vector_math.h"

HWY_BEFORE_NAMESPACE();
namespace npurt::cpu::HWY_NAMESPACE {

// Takes whole vectors from column `i` on, and returns where they end.
template <int64_t kRows, class D, typename T>
HWY_INLINE int64_t add_vectors(D wide, const T* x, T* y, int64_t step, int64_t i, int64_t columns,
                               RunningSum<T>* sums) {
  constexpr int64_t kLanes = hn::MaxLanes(D());
  const hn::Rebind<T, D> d;
  for (; i + kLanes <= columns; i += kLanes) {
    auto sum = hn::LoadU(wide, sums + i);
    NPURT_UNROLLED
    for (int64_t row = 0; row < kRows; ++row) {
      const auto terms = hn::LoadU(d, x + row * step + i);
      if constexpr (std::is_same_v<T, float>) {
        sum = hn::Add(sum, hn::PromoteTo(wide, terms));
        hn::StoreU(hn::DemoteTo(d, sum), d, y + row * step + i);
      } else {
        sum = hn::Add(sum, terms);
        hn::StoreU(sum, d, y + row * step + i);
      }
    }
    hn::StoreU(sum, wide, sums + i);
  }
  return i;
}

template <int64_t kRows, typename T>
HWY_INLINE void add_rows(const T* x, T* y, int64_t step, int64_t columns, RunningSum<T>* sums) {
  const int64_t done = add_vectors<kRows>(hn::ScalableTag<RunningSum<T>>(), x, y, step, 0, columns, sums);
  add_vectors<kRows>(hn::CappedTag<RunningSum<T>, 1>(), x, y, step, done, columns, sums);
}

// Memory bounds a long row of floats, so it goes alone, and is stored in whole vectors.
HWY_INLINE void add_long_row(const float* x, float* y, int64_t columns, double* sums) {
  const hn::ScalableTag<float> d;
  const hn::Half<decltype(d)> half;
  const hn::ScalableTag<double> wide;
  constexpr int64_t kHalf = hn::MaxLanes(wide);
  const auto add = [&](int64_t at) HWY_ATTR {
    const auto sum = hn::Add(hn::LoadU(wide, sums + at), hn::PromoteTo(wide, hn::LoadU(half, x + at)));
    hn::StoreU(sum, wide, sums + at);
    return hn::DemoteTo(half, sum);
  };
  int64_t i = 0;
  for (; i + 2 * kHalf <= columns; i += 2 * kHalf) {
    const auto lower = add(i);
    hn::StoreU(hn::Combine(d, add(i + kHalf), lower), d, y + i);
  }
  add_rows<1>(x + i, y + i, 0, columns - i, sums + i);
}

template <typename T>
void sum_columns(const T* x, T* y, int64_t rows, int64_t step, int64_t columns, RunningSum<T>* sums) {
  // Stores bound the loop, so a sum stays in its register for a few rows.
  constexpr int64_t kRows = 3;
  std::fill_n(sums, columns, 0);
  int64_t row = 0;
  if constexpr (std::is_same_v<T, float>) {
    constexpr int64_t kLongRow = 128;
    for (; columns >= kLongRow && row < rows; ++row)
      add_long_row(x + row * step, y + row * step, columns, sums);
  }
  for (; row + kRows <= rows; row += kRows)
    add_rows<kRows>(x + row * step, y + row * step, step, columns, sums);
  for (; row < rows; ++row) add_rows<1>(x + row * step, y + row * step, step, columns, sums);
}

template <typename T>
constexpr ColumnSums<T> kColumnSums = sum_columns<T>;

}  // namespace npurt::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace npurt::cpu {

template <typename T>
ColumnSums<T> column_sums(Isa isa) {
  return NPURT_FOR_ISA(isa, kColumnSums<T>);
}

template ColumnSums<float> column_sums<float>(Isa);
template ColumnSums<uint32_t> column_sums<uint32_t>(Isa);
template ColumnSums<uint64_t> column_sums<uint64_t>(Isa);

}  // namespace npurt::cpu
#endif
