// Rotary embedding as ONNX and ONNX Runtime have it: with one angle for each pair.
#pragma once

#include "importers/onnx/lowering.h"

namespace npurt::onnx {

struct Angles {
  ValueId cos;
  ValueId sin;
};

// Turns the first `rotated` elements of x's last axis, or all for 0. The angles have half as many, and
// broadcast against x. A pair is two neighbours if `interleaved`, and else lies half of them apart.
ValueId rotate(Lowering& node, ValueId x, Angles angles, int64_t rotated, bool interleaved);

// The tables' rows at `positions` [B, S], with an axis of 1 at `head_axis`.
Angles look_up_angles(Lowering& node, Angles tables, ValueId positions, int64_t head_axis);

}  // namespace npurt::onnx
