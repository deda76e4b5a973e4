// Runs one node on concrete tensors through its rule and its reference.
#pragma once

#include <span>
#include <vector>

#include "graph/op_def.h"

namespace npurt {

// `inputs` match node.inputs; one that is left out has no data. Not for control ops.
std::vector<Tensor> evaluate_node(const Node& node, std::span<const Tensor> inputs);

// Calls the reference unless every output is empty, and adds the node to any error.
void run_reference(const Node& node, std::span<const int64_t> symbols, std::span<const Tensor> inputs,
                   std::span<const Tensor> outputs);

}  // namespace npurt
