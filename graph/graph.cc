#include "graph/graph.h"

#include <algorithm>

#include "base/error.h"
#include "graph/op_def.h"

namespace npurt {

Uses::Uses(const Graph& graph)
    : producer(graph.values.size(), -1), consumers(graph.values.size()), is_output(graph.values.size()) {
  for (int index = 0; index < std::ssize(graph.nodes); ++index) {
    for (const ValueId input : graph.nodes[index].inputs) {
      if (input != kNoValue) consumers[input].push_back(index);
    }
    for (const ValueId output : graph.nodes[index].outputs) producer[output] = index;
  }
  for (const Port& port : graph.outputs) is_output[port.value] = true;
}

void remove_dead_code(Graph& graph) {
  std::vector<bool> live(graph.values.size());
  for (const Port& port : graph.outputs) live[port.value] = true;
  for (auto node = graph.nodes.rbegin(); node != graph.nodes.rend(); ++node) {
    if (std::none_of(node->outputs.begin(), node->outputs.end(),
                     [&](ValueId output) { return live[output]; })) {
      node->op = nullptr;
      continue;
    }
    for (const ValueId output : node->outputs) live[output] = true;
    for (const ValueId input : node->inputs) {
      if (input != kNoValue) live[input] = true;
    }
  }
  std::erase_if(graph.nodes, [](const Node& node) { return node.op == nullptr; });
  for (const Port& port : graph.inputs) live[port.value] = true;

  std::vector<ValueId> renumbered(graph.values.size());
  std::vector<Value> values;
  for (size_t value = 0; value < live.size(); ++value) {
    renumbered[value] = static_cast<ValueId>(values.size());
    if (live[value]) values.push_back(std::move(graph.values[value]));
  }
  graph.values = std::move(values);
  const auto renumber = [&](ValueId& value) { value = value == kNoValue ? kNoValue : renumbered[value]; };
  for (Node& node : graph.nodes) {
    std::for_each(node.inputs.begin(), node.inputs.end(), renumber);
    std::for_each(node.outputs.begin(), node.outputs.end(), renumber);
  }
  for (Port& port : graph.inputs) renumber(port.value);
  for (Port& port : graph.outputs) renumber(port.value);
}

bool admits(const Port& port, const Shape& sizes) {
  const auto fits = [](const DeclaredDim& dim, int64_t size) { return dim.size < 0 || dim.size == size; };
  return !port.dims || std::equal(port.dims->begin(), port.dims->end(), sizes.begin(), sizes.end(), fits);
}

std::string node_label(const Node& node) {
  return node.name.empty() ? fmt::format("a {} node", node.op->name)
                           : fmt::format("node '{}' ({})", node.name, node.op->name);
}

std::string port_type_text(const Port& port) {
  if (!port.dims) return fmt::format("{} of any rank", dtype_name(port.dtype));
  std::string sizes;
  for (const DeclaredDim& dim : *port.dims) {
    if (!sizes.empty()) sizes += ',';
    sizes += dim.size >= 0 ? std::to_string(dim.size) : (dim.name.empty() ? "?" : dim.name);
  }
  return fmt::format("{} [{}]", dtype_name(port.dtype), sizes);
}

}  // namespace npurt
