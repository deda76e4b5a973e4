// Applies --shape to a model's inputs.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "graph/graph.h"

namespace npurt {

// Replaces the named inputs' open sizes. Refuses unknown names, and sizes that contradict the model.
void fix_input_shapes(std::vector<Port>& inputs, const std::map<std::string, Shape>& shapes);

// "'ids', 'mask'"
std::string port_names(const std::vector<Port>& ports);

}  // namespace npurt
