// Which outputs become which inputs of the next run.
#pragma once

#include <span>
#include <string_view>
#include <vector>

#include "graph/graph.h"

namespace npurt {

// As indices of a graph's ports.
struct Tie {
  size_t input = 0;
  size_t output = 0;
};

// `text` is "none", or INPUT=OUTPUT pairs with commas between them. A `*` in INPUT matches any text, for
// which a `*` in OUTPUT then stands. The result is checked, and in the inputs' order.
std::vector<Tie> parse_ties(const Graph& graph, std::string_view text);

// Refuses ports that are missing or tied twice, an input without a rank, and dtypes that differ.
void check_ties(const Graph& graph, std::span<const Tie> ties);

}  // namespace npurt
