#include "convert/trials/data_flow.h"

#include <algorithm>
#include <optional>
#include <utility>

#include "convert/trials/probe_inputs.h"
#include "convert/trials/varying_values.h"
#include "convert/weights/weighted_nodes.h"
#include "graph/infer.h"
#include "graph/op_def.h"

namespace npurt {
namespace {

bool passes_elements_on(const Node& node) {
  return moves_elements(node) || is_cast(node) || node.op->name == "Where";
}

bool has_marked_source(const Vertex& vertex, const std::vector<bool>& marks) {
  return std::ranges::any_of(vertex.sources, [&](int source) { return marks[source]; });
}

}  // namespace

DataFlow::DataFlow(const Graph& graph) {
  for (size_t i = 0; i < graph.inputs.size(); ++i) inputs.push_back(add({}));
  outputs = add_graph(graph, inputs);
  mark_attended();
}

int DataFlow::add(Vertex vertex) {
  vertices.push_back(std::move(vertex));
  return static_cast<int>(vertices.size()) - 1;
}

Vertices DataFlow::add_graph(Graph graph, const Vertices& arguments) {
  ShapeEnv env(ShapeEnv::Mode::kProve);
  infer_graph(graph, env);
  const Uses uses(graph);
  std::vector<bool> integer_inputs;
  for (const Port& input : graph.inputs)
    integer_inputs.push_back(!is_float(input.dtype) && default_value(input) == nullptr);
  const std::vector<bool> is_from_integers = find_varying_values(graph, integer_inputs);
  Vertices vertex_of(graph.values.size(), add({}));
  for (size_t i = 0; i < graph.inputs.size(); ++i) vertex_of[graph.inputs[i].value] = arguments[i];
  for (const Node& node : graph.nodes) {
    Vertices operands;
    for (const ValueId input : node.inputs) {
      if (input != kNoValue) operands.push_back(vertex_of[input]);
    }
    const Vertices results = node.op->is_control() ? add_control(node, operands)
                                                   : add_node(graph, uses, node, operands, is_from_integers);
    for (size_t i = 0; i < results.size(); ++i) {
      if (!is_discrete(graph.dtype(node.outputs[i]))) vertex_of[node.outputs[i]] = results[i];
    }
  }
  Vertices results;
  for (const Port& output : graph.outputs) results.push_back(vertex_of[output.value]);
  return results;
}

Vertices DataFlow::add_node(const Graph& graph, const Uses& uses, const Node& node, Vertices operands,
                            const std::vector<bool>& is_from_integers) {
  const bool attends = is_attention(graph, uses, node);
  const bool is_whole = node.op->kind == OpKind::kAttention;
  Vertices keys_and_values;
  if (attends) keys_and_values.assign(operands.begin() + 1, operands.begin() + (is_whole ? 3 : 2));
  if (is_whole) operands.resize(1);
  const std::optional<WeightedNode> layer = weights_of(graph, uses, node);
  const bool looks_up = layer && layer->is_table && layer->matrix.stored->desc.base_sizes.size() == 2;
  const ValueId first = node.input(0);
  const bool converts = first != kNoValue && is_from_integers[first] && !is_float(graph.dtype(first)) &&
                        is_float(graph.dtype(node.outputs[0])) &&
                        (is_cast(node) || graph.dtype(first) != DType::kBool);
  const int vertex = add({.sources = std::move(operands),
                          .keys_and_values = std::move(keys_and_values),
                          .weights = layer ? layer->matrix.stored : nullptr,
                          .has_obstacle = layer && !layer->obstacle.empty(),
                          .is_convolution = node.op->kind == OpKind::kConv,
                          .is_attention = attends,
                          .is_softmax = is_whole || node.op->kind == OpKind::kSoftmax,
                          .is_new_data = looks_up || converts,
                          .computes = layer.has_value() || !passes_elements_on(node)});
  return Vertices(node.outputs.size(), vertex);
}

Vertices DataFlow::add_control(const Node& node, Vertices operands) {
  Vertices results;
  if (node.op->kind == OpKind::kIf) {
    operands.erase(operands.begin());
    const Vertices taken = add_graph(node.attributes.graph("then_branch"), operands);
    const Vertices other = add_graph(node.attributes.graph("else_branch"), operands);
    for (size_t i = 0; i < taken.size(); ++i) results.push_back(add({.sources = {taken[i], other[i]}}));
    return results;
  }
  for (int& operand : operands) operand = add({.sources = {operand}});
  results = add_graph(node.attributes.graph("body"), operands);
  results.erase(results.begin());
  for (int64_t i = 0; i < node.attributes.integer("carried"); ++i) {
    back_edges.push_back({results[i], operands[i + 2]});
    results[i] = add({.sources = {results[i], operands[i + 2]}});
  }
  return results;
}

// Spelled out, attention is a product before a softmax and one after it. Linear attention has neither, and
// what it reads is a recurrent state.
void DataFlow::mark_attended() {
  std::vector<bool> follows_softmax;
  for (const Vertex& vertex : vertices)
    follows_softmax.push_back(vertex.is_softmax ||
                              (!vertex.weights && has_marked_source(vertex, follows_softmax)));
  std::vector<bool> feeds_softmax(vertices.size());
  for (size_t i = vertices.size(); i-- > 0;) {
    const Vertex& vertex = vertices[i];
    if (vertex.weights) continue;
    if (feeds_softmax[i] || follows_softmax[i]) {
      for (const int read : vertex.keys_and_values) vertices[read].is_attended = true;
    }
    for (const int source : vertex.sources) {
      if (vertex.is_softmax || feeds_softmax[i]) feeds_softmax[source] = true;
      if (vertex.is_attended && !vertex.is_attention) vertices[source].is_attended = true;
    }
  }
}

std::vector<bool> find_cache_outputs(const Graph& graph) {
  const DataFlow flow(graph);
  std::vector<bool> is_cached;
  for (const Vertex& vertex : flow.vertices) {
    // Sizes and constants share a vertex without sources, which says nothing about its other readers.
    is_cached.push_back((vertex.is_attended && !vertex.sources.empty()) ||
                        (!vertex.computes && has_marked_source(vertex, is_cached)));
  }
  std::vector<bool> outputs;
  for (const int output : flow.outputs) outputs.push_back(!outputs.empty() && is_cached[output]);
  return outputs;
}

}  // namespace npurt
