// Arithmetic on row-major arrays of doubles, in which references accumulate.
#pragma once

#include <cstdint>
#include <span>

#include "formats/tensor.h"

namespace npurt {

// Rounds `values` into a tensor of as many elements.
void store_doubles(const Tensor& tensor, std::span<const double> values);

enum class Transposed { kNeither, kLeft, kRight };

// result[rows, columns] += left[rows, depth] right[depth, columns]. A transposed operand is stored
// with its two axes exchanged.
void add_product(double* result, const double* left, const double* right, int64_t rows, int64_t depth,
                 int64_t columns, Transposed transposed = Transposed::kNeither);

// In place, on `count` values that lie `stride` apart. A row with no finite maximum gives NaN.
void softmax(double* values, int64_t count, int64_t stride);

}  // namespace npurt
