// Turns the arithmetic of half types into that of float32, as graph/half_precision.h defines it.
#pragma once

#include <optional>

#include "fusion/target.h"

namespace npurt {

// In the result, and in its subgraphs, only Casts, ops that move elements, and ops that are defined on the
// stored bits have half operands. So ports, weights and caches keep their size. Empty where the graph has no
// half type.
std::optional<Graph> widen_halves(const Graph& graph, const Target& target);

}  // namespace npurt
