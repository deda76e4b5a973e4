// Draws a model's plan for Graphviz.
#pragma once

#include <string>

#include "runtime/model.h"

namespace npurt {

// A box for each kernel, which lists its ops, nodes and weights, and edges that show dtypes, sizes and
// layouts. What is planned only at run time has a dashed box for each node. Subgraphs stay closed.
std::string plan_dot(const Model& model);

}  // namespace npurt
