// The operands of QuantMatMul, QuantConv and QuantGather, for those who build or run them.
//
// An operand's element stands for (value - zero point) * scale. Scales are optional, and zero points have
// their shape or a single element.
//
// QuantMatMul gives float32 [..., N] from a [..., K] and b [K, N].
//   b's scales: one, [N], or [groups of K, groups of N].
//   a's scales: one, [...], or [..., groups of K], where the last axis of "..." may be in groups too.
//   group_sizes: packed, as in formats/quantized/group_sizes.h. An axis with a single scale is one group
//   whatever it says. activations: "per_token" or "per_group" first quantizes a float `a` to int8, as
//   formats/quantized/quantize.h does. rotation factors: float32 [K], with "per_token". Before it is
//   quantized, each row of `a` is multiplied by them and goes through the transform of
//   formats/quantized/hadamard.h.
//
// With `blocks`, the name of a type in formats/quantized/blocks.h, b is uint8 [panels, blocks, bytes] as laid
//   out there, and stands for [K, `columns`]. It holds its own scales.
//
// With `accumulator` = "int32" its sums are exact, as MatMulInteger's and QLinearMatMul's are, and wrap.
//   a is int8 or uint8 with one zero point, and b is int8. Both have two axes or more, which broadcast as
//   MatMul's do. b's scales stand for a's too. They, b's zero points and the bias have one element, or one
//   for each column. Without scales the result is sums + bias, in int32. With them it is float32, and rounds
//   at each step: (sums + bias) * scale for an int32 bias, and sums * scale + bias for a float32 one.
//
// QuantConv is to Conv what that is to MatMul. Its columns are the filters, and its padding is a's zero
// point.
//
// QuantGather gives float32 [..., K]: the columns of b that the indices [...] name. So an embedding table and
// the output projection that is tied to it are one weight.
#pragma once

#include "graph/graph.h"

namespace npurt::quantized {

enum Input { kA, kIndices = kA, kB, kBScale, kBZeroPoint, kAScale, kAZeroPoint, kRotationFactors, kBias };

// For a QuantMatMul. A QuantConv has no other.
inline Attributes int32_accumulator() { return {{"accumulator", std::string("int32")}}; }
// Of any node, even one whose rule has not run.
bool has_int32_sums(const Node& node);

// The inputs of such a product.
struct IntegerOperands {
  ValueId a;
  ValueId b;
  ValueId scale = kNoValue;
  ValueId a_zero_point = kNoValue;
  ValueId b_zero_point = kNoValue;
  ValueId bias = kNoValue;

  std::vector<ValueId> inputs() const {
    return {a, b, scale, b_zero_point, kNoValue, a_zero_point, kNoValue, bias};
  }
};

// The elements of a matrix that share a scale. 0 stands for a whole axis.
struct Group {
  Dim rows;
  Dim columns;
  bool operator==(const Group&) const = default;
};

// The parameters of QuantMatMul and QuantGather.
struct ScaleGroups {
  Group a;
  Group b;
  DType accumulator = DType::kF32;  // With int32, b's scales apply to the sums and not to its elements.

  Dims sizes() const { return {a.rows, a.columns, b.rows, b.columns}; }
  bool operator==(const ScaleGroups&) const = default;
};

}  // namespace npurt::quantized
