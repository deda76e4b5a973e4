// Running sums down adjacent columns. Floats are summed in double, and integers wrap.
#pragma once

#include <cstdint>
#include <type_traits>

#include "base/isa.h"

namespace npurt::cpu {

template <typename T>
using RunningSum = std::conditional_t<std::is_same_v<T, float>, double, T>;

// Rows lie `step` apart in both `x` and `y`. `sums` has room for a row.
template <typename T>
using ColumnSums = void (*)(const T* x, T* y, int64_t rows, int64_t step, int64_t columns,
                            RunningSum<T>* sums);

// For float, uint32_t and uint64_t.
template <typename T>
ColumnSums<T> column_sums(Isa isa);

}  // namespace npurt::cpu
