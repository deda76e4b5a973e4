#include "convert/weights/compared_layers.h"

#include <algorithm>
#include <iterator>

#include "convert/trials/varying_values.h"
#include "graph/op_def.h"
#include "graph/subgraphs.h"

namespace npurt {
namespace {

// Whether the value, perhaps scaled, is squared, loses its sign or leaves the graph.
bool is_measured(const Graph& graph, const Uses& uses, const std::vector<bool>& varies, ValueId value) {
  std::vector<ValueId> pending{value};
  while (!pending.empty()) {
    value = pending.back();
    pending.pop_back();
    if (std::ranges::count(graph.outputs, value, &Port::value) > 0) return true;
    for (const int reader : uses.consumers[value]) {
      const Node& node = graph.nodes[reader];
      const std::string_view op = node.op->name;
      if (op == "Abs" || op == "Pow" || (op == "Mul" && node.inputs[0] == node.inputs[1])) return true;
      const bool scales = (op == "Mul" || op == "Div") && varies[node.inputs[0]] != varies[node.inputs[1]];
      if (scales || node.op->is_view() || is_cast(node)) pending.push_back(node.outputs[0]);
    }
  }
  return false;
}

// For each node, whether `value` depends on it.
std::vector<bool> nodes_before(const Graph& graph, const Uses& uses, ValueId value) {
  std::vector<bool> is_before(graph.nodes.size());
  if (uses.producer[value] >= 0) is_before[uses.producer[value]] = true;
  for (int index = uses.producer[value]; index >= 0; --index) {
    if (!is_before[index] || graph.nodes[index].op->role(0) == InputRole::kSizes) continue;
    for (const ValueId input : graph.nodes[index].inputs) {
      if (input != kNoValue && uses.producer[input] >= 0) is_before[uses.producer[input]] = true;
    }
  }
  return is_before;
}

}  // namespace

std::vector<WeightMatrix> find_compared_layers(const Graph& graph) {
  const Uses uses(graph);
  const std::vector<bool> varies = find_varying_values(graph, std::vector(graph.inputs.size(), true));
  std::vector<WeightMatrix> found;
  for (const Node& node : graph.nodes) {
    for (const auto& [name, subgraph] : subgraphs_of(node))
      std::ranges::copy(find_compared_layers(*subgraph), std::back_inserter(found));
    if (node.op->name != "Sub" || !is_float(graph.dtype(node.outputs[0])) || !varies[node.inputs[0]] ||
        !varies[node.inputs[1]] || !is_measured(graph, uses, varies, node.outputs[0]))
      continue;
    const std::vector<bool> left = nodes_before(graph, uses, node.inputs[0]);
    const std::vector<bool> right = nodes_before(graph, uses, node.inputs[1]);
    for (size_t index = 0; index < graph.nodes.size(); ++index) {
      const std::optional<WeightedNode> layer =
          left[index] != right[index] ? weights_of(graph, uses, graph.nodes[index]) : std::nullopt;
      if (layer && !layer->is_table && layer->obstacle.empty()) found.push_back(layer->matrix);
    }
  }
  return found;
}

}  // namespace npurt
