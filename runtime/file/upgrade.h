// Turns a graph as an earlier release stored it into today's ops. Nothing else knows the earlier forms.
#pragma once

#include <optional>
#include <string_view>

#include "graph/graph.h"

namespace npurt {

// The op that a file names: today's, or a retired one that can only be upgraded. Null where there is neither.
const OpDef* find_stored_op(std::string_view name);

// The same results from the same weights, subgraphs included. Empty where the graph needs no change. It is
// well formed and its nodes are complete.
std::optional<Graph> upgrade(const Graph& stored);

}  // namespace npurt
