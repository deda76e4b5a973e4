// The operands of Quantize and Dequantize, for those who build or run them.
//
//   Quantize(x, scale, zero point?)        = saturate(round(x / scale) + zero point), in the dtype `to`
//   Dequantize(values, scale, zero point?) = (values - zero point) * scale, in float32
//
// Each step is an operation of float32, or of float64 where x is that. Quantize rounds to even, and leaves
// the rounding to the last conversion where `to` is a float. That conversion is Cast's, with its `saturate`.
// A half type as `precision` first rounds the quotient to that type.
//
// The scale is a float, and the zero point any number. Each has one element, or is a vector along `axis`.
// With a `block_size` it has x's sizes instead, but one entry for each block along `axis`; the last may be
// short.
#pragma once

#include <cstdint>

namespace npurt {

// The parameters of both ops: which elements share a scale and a zero point.
struct Granularity {
  int64_t axis = -1;  // -1 where all do.
  int64_t block = 0;  // 0 where each index along the axis has one for the whole tensor.

  bool operator==(const Granularity&) const = default;
};

}  // namespace npurt
