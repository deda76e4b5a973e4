// Finds the graphs inside a node: the branches of an If, or the body of a Loop or Scan.
#pragma once

#include <string>
#include <utility>
#include <vector>

#include "graph/graph.h"

namespace npurt {

// Each comes with its attribute's name. The list is a copy, so the node may be changed while it is read.
inline auto subgraphs_of(const Node& node) {
  std::vector<std::pair<std::string, std::shared_ptr<const Graph>>> found;
  for (const auto& [name, attribute] : node.attributes.entries()) {
    const auto* subgraph = std::get_if<std::shared_ptr<const Graph>>(&attribute);
    if (subgraph != nullptr && *subgraph) found.emplace_back(name, *subgraph);
  }
  return found;
}

}  // namespace npurt
