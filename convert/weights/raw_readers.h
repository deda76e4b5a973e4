// Finds the products that read a model's inputs in the caller's own units.
//
// Generated inputs say nothing about such a layer. Its features may lie far from 0, as years do, and its bias
// then cancels most of the product but none of the error.
#pragma once

#include <vector>

#include "convert/weights/weighted_nodes.h"

namespace npurt {

struct RawReader {
  WeightMatrix matrix;
  bool has_cancelling_bias = false;  // It is far larger than what centred features would give.
};

// Of the graph and its subgraphs, those with the fewest weights first.
std::vector<RawReader> find_raw_readers(const Graph& graph);

}  // namespace npurt
