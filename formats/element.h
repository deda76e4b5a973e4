// Reads and writes single elements of any dtype. It is the slow, exact path that references and
// tools stand on; tuned kernels have their own conversions.
#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "formats/tensor.h"

namespace npurt {

// An element's bits, zero-extended.
uint64_t load_bits(DType dtype, const std::byte* data, int64_t index);
void store_bits(DType dtype, std::byte* data, int64_t index, uint64_t bits);

// Exact for everything but 64-bit integers beyond 2^53.
double load_double(DType dtype, const std::byte* data, int64_t index);
// Floats round to nearest even; with `saturate`, 8-bit floats clamp where they would overflow.
// Integers truncate toward zero and saturate, and take NaN as 0. A bool is true unless the value is 0.
void store_double(DType dtype, std::byte* data, int64_t index, double value, bool saturate = true);

// Sign- or zero-extended, so a uint64 keeps its bits. Floats convert as in store_double.
int64_t load_int(DType dtype, const std::byte* data, int64_t index);
// Integers wrap.
void store_int(DType dtype, std::byte* data, int64_t index, int64_t value);

std::vector<double> to_doubles(const Tensor& tensor);
std::vector<int64_t> to_ints(const Tensor& tensor);
Tensor from_doubles(DType dtype, Shape shape, const std::vector<double>& values);
Tensor from_ints(DType dtype, Shape shape, const std::vector<int64_t>& values);

}  // namespace npurt
