// The tables of angles that the rotary embeddings of ONNX and ONNX Runtime take.
#pragma once

#include "graph/compose/rotary.h"
#include "importers/onnx/lowering.h"

namespace npurt::onnx {

using compose::Angles;

// The tables' rows at `positions` [B, S], with an axis of 1 at `head_axis`.
Angles look_up_angles(Lowering& node, Angles tables, ValueId positions, int64_t head_axis);

}  // namespace npurt::onnx
