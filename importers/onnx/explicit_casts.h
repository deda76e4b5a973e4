// Gives a model's own Casts to float16 the range that they have in ONNX Runtime on a CPU.
#pragma once

#include "graph/graph.h"
#include "graph/shape_env.h"

namespace npurt::onnx {

// ONNX Runtime drops a Cast to float16 that arithmetic follows, and models that were converted to float16 op
// by op rely on that. Here such a Cast still rounds, but lets the numbers beyond float16's range pass as they
// are. One that another Cast follows rounds all numbers, there as here.
void settle_explicit_casts(Graph& graph, ShapeEnv& env);

}  // namespace npurt::onnx
