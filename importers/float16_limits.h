// Lifts float16's range and precision from a model's own Casts and Clips where ONNX Runtime on a CPU does.
//
// It computes in float32, and drops a Cast to float16 that only arithmetic reads. Models that were converted
// to float16 op by op rely on that.
#pragma once

#include <map>

#include "graph/graph.h"
#include "graph/sizes/shape_env.h"

namespace npurt {

// Why a node confines its result to float16.
enum class Float16Limit {
  kCast,
  kCastLike,      // Unlike a Cast, it is dropped even where its operand is a constant.
  kDefaultBound,  // The Min or Max with the end of the range, for a bound that a Clip leaves out.
};
// By the node's result.
using Float16Limits = std::map<ValueId, Float16Limit>;

// Such a cast becomes nominal (graph/half_precision.h), and such a bound then holds for infinities only. The
// graph has its outputs, and may have dead code.
void lift_float16_limits(Graph& graph, ShapeEnv& env, const Float16Limits& limits);

}  // namespace npurt
