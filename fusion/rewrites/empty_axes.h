// Keeps proofs from resting on an axis being non-empty.
//
// A symbol stands for a size of at least 1, but a saved graph also runs on empty tensors, where `size > 0` is
// false and x[:1] has no element. Order proofs go by lower bounds, so they fail first with every symbol at 0.
#pragma once

#include <span>

#include "graph/graph.h"
#include "graph/sizes/shape_env.h"

namespace npurt::rewrites {

// Forgets what was just inferred for the node's result where it is untrue at `zeros`, a 0 for each symbol.
void allow_for_empty_axes(Graph& graph, const Node& node, ShapeEnv& env, std::span<const int64_t> zeros);

}  // namespace npurt::rewrites
