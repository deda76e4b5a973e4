#include "convert/trials/varying_values.h"

#include "graph/op_def.h"

namespace npurt {

bool reads_marked(const Node& node, const std::vector<bool>& marks) {
  for (size_t i = 0; i < node.inputs.size(); ++i) {
    if (node.inputs[i] != kNoValue && node.op->role(i) != InputRole::kSizes && marks[node.inputs[i]])
      return true;
  }
  return false;
}

std::vector<bool> find_varying_values(const Graph& graph, const std::vector<bool>& inputs) {
  std::vector<bool> varies(graph.values.size());
  for (size_t i = 0; i < inputs.size(); ++i) varies[graph.inputs[i].value] = inputs[i];
  for (const Node& node : graph.nodes) {
    for (const ValueId output : node.outputs)
      varies[output] = node.op->is_impure() || reads_marked(node, varies);
  }
  return varies;
}

}  // namespace npurt
