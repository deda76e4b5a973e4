// The operands of QuantMatMul and QuantGather, for those who build or run them.
//
// An operand's element stands for (value - zero point) * scale. Scales are optional, and zero points have
// their shape or a single element.
//
// QuantMatMul gives float32 [..., N] from a [..., K] and b [K, N].
//   b's scales: one, [N], or [groups of K, groups of N].
//   a's scales: one, [...], or [..., groups of K], where the last axis of "..." may be in groups too.
//   group_sizes: packed, as in formats/group_sizes.h. An axis with a single scale is one group whatever it
//   says.
//   activations: "per_token" or "per_group" first quantizes a float `a` to int8, as formats/quantize.h does.
//   rotation factors: float32 [K], with "per_token". Before it is quantized, each row of `a` is multiplied by
//   them and goes through the transform of formats/hadamard.h.
//
// QuantGather gives float32 [..., K]: the columns of b that the indices [...] name. So an embedding table and
// the output projection that is tied to it are one weight.
#pragma once

#include "graph/dim.h"

namespace npurt::quantized {

enum Input { kA, kIndices = kA, kB, kBScale, kBZeroPoint, kAScale, kAZeroPoint, kRotationFactors };

// The elements of a matrix that share a scale. 0 stands for a whole axis.
struct Group {
  Dim rows;
  Dim columns;
  bool operator==(const Group&) const = default;
};

// The parameters of both ops.
struct ScaleGroups {
  Group a;
  Group b;

  Dims sizes() const { return {a.rows, a.columns, b.rows, b.columns}; }
  bool operator==(const ScaleGroups&) const = default;
};

}  // namespace npurt::quantized
