// Orders a graph's nodes, which files need not do.
#pragma once

#include <unordered_set>

#include "importers/onnx/proto.h"

namespace npurt::onnx {

struct NodeOrder {
  // Those that the outputs need, each after its producers and otherwise as in the file.
  std::vector<const NodeProto*> nodes;
  std::unordered_set<std::string_view> needed_names;
};

// Refuses cycles, and names that are written twice.
NodeOrder order_nodes(const GraphProto& graph);

}  // namespace npurt::onnx
