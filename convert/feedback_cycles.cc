#include "convert/feedback_cycles.h"

#include <algorithm>

#include "convert/weighted_nodes.h"
#include "graph/infer.h"
#include "graph/op_def.h"
#include "graph/subgraphs.h"

namespace npurt {
namespace {

using Vertices = std::vector<int>;

// A value of the graph or of a subgraph.
struct Vertex {
  Vertices sources;                             // All are earlier ones.
  std::shared_ptr<const StoredTensor> weights;  // Of the layer that gives it.
  bool is_attention = false;
  bool is_lookup = false;  // In an embedding table.
};

struct BackEdge {
  int from;
  int to;
};

// How the numbers flow through a model, across the borders of its subgraphs.
class DataFlow {
 public:
  explicit DataFlow(const Graph& graph) {
    for (size_t i = 0; i < graph.inputs.size(); ++i) inputs.push_back(add({}));
    outputs = add_graph(graph, inputs);
  }

  std::vector<Vertex> vertices;
  std::vector<BackEdge> back_edges;
  Vertices inputs;
  Vertices outputs;

 private:
  int add(Vertex vertex) {
    vertices.push_back(std::move(vertex));
    return static_cast<int>(vertices.size()) - 1;
  }

  Vertices add_graph(Graph graph, const Vertices& arguments) {
    ShapeEnv env(ShapeEnv::Mode::kProve);
    infer_graph(graph, env);
    const Uses uses(graph);
    Vertices vertex_of(graph.values.size(), add({}));
    for (size_t i = 0; i < graph.inputs.size(); ++i) vertex_of[graph.inputs[i].value] = arguments[i];
    for (const Node& node : graph.nodes) {
      Vertices operands;
      for (const ValueId input : node.inputs) {
        if (input != kNoValue) operands.push_back(vertex_of[input]);
      }
      const Vertices results =
          node.op->is_control() ? add_control(node, operands) : add_node(graph, uses, node, operands);
      for (size_t i = 0; i < results.size(); ++i) {
        // A size, a token or a decision carries no rounding error on.
        const DType dtype = graph.dtype(node.outputs[i]);
        if (dtype != DType::kI64 && dtype != DType::kI32 && dtype != DType::kBool)
          vertex_of[node.outputs[i]] = results[i];
      }
    }
    Vertices results;
    for (const Port& output : graph.outputs) results.push_back(vertex_of[output.value]);
    return results;
  }

  Vertices add_node(const Graph& graph, const Uses& uses, const Node& node, Vertices operands) {
    if (node.op->kind == OpKind::kAttention) operands.resize(1);  // The queries.
    const std::optional<WeightedNode> layer = weights_of(graph, uses, node);
    const int vertex =
        add({.sources = std::move(operands),
             .weights = layer ? layer->matrix.stored : nullptr,
             .is_attention = is_attention(graph, uses, node),
             .is_lookup = layer && layer->is_table && layer->matrix.stored->desc.base_sizes.size() == 2});
    return Vertices(node.outputs.size(), vertex);
  }

  Vertices add_control(const Node& node, Vertices operands) {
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
};

std::vector<bool> reachable(const std::vector<Vertices>& neighbours, int start) {
  std::vector<bool> found(neighbours.size());
  for (Vertices open{start}; !open.empty();) {
    const int vertex = open.back();
    open.pop_back();
    if (found[vertex]) continue;
    found[vertex] = true;
    open.insert(open.end(), neighbours[vertex].begin(), neighbours[vertex].end());
  }
  return found;
}

std::vector<std::shared_ptr<const StoredTensor>> weights_on_cycles(const DataFlow& flow) {
  std::vector<Vertices> sources;
  for (const Vertex& vertex : flow.vertices) sources.push_back(vertex.sources);
  for (const BackEdge& edge : flow.back_edges) sources[edge.to].push_back(edge.from);
  std::vector<Vertices> readers(sources.size());
  for (int vertex = 0; vertex < std::ssize(sources); ++vertex) {
    for (const int source : sources[vertex]) readers[source].push_back(vertex);
  }
  std::vector<std::shared_ptr<const StoredTensor>> weights;
  for (const BackEdge& edge : flow.back_edges) {
    const std::vector<bool> is_after = reachable(readers, edge.to);
    const std::vector<bool> is_before = reachable(sources, edge.from);
    for (size_t i = 0; i < sources.size(); ++i) {
      if (is_after[i] && is_before[i] && flow.vertices[i].weights)
        weights.push_back(flow.vertices[i].weights);
    }
  }
  return weights;
}

// `graph` is inferred. Sizes that are open on either side may be equal.
bool could_replace(const Graph& graph, const Port& output, const Port& input) {
  if (!is_float(input.dtype) || output.dtype != input.dtype || !input.dims) return false;
  Shape sizes;
  if (const std::optional<Dims>& inferred = graph.values[output.value].dims) {
    for (const Dim& size : *inferred) sizes.push_back(size.is_constant() ? size.constant() : -1);
  } else if (output.dims) {
    for (const DeclaredDim& dim : *output.dims) sizes.push_back(dim.size);
  }
  return std::ranges::equal(sizes, *input.dims, [](int64_t size, const DeclaredDim& dim) {
    return size < 0 || dim.size < 0 || size == dim.size;
  });
}

// For each vertex, the most layers on a path from `start`, or -1 without one. Attention counts as kFar.
constexpr int kFar = 1 << 30;
std::vector<int> layers_from(const DataFlow& flow, int start) {
  std::vector<int> layers(flow.vertices.size(), -1);
  layers[start] = 0;
  for (size_t i = start + 1; i < layers.size(); ++i) {
    const Vertex& vertex = flow.vertices[i];
    for (const int source : vertex.sources) layers[i] = std::max(layers[i], layers[source]);
    if (layers[i] >= 0) layers[i] = vertex.is_attention ? kFar : layers[i] + (vertex.weights ? 1 : 0);
  }
  return layers;
}

// For each vertex, whether it takes in another float input than `state`, or a token's embedding.
std::vector<bool> takes_new_data(const Graph& graph, const DataFlow& flow, size_t state) {
  std::vector<bool> takes(flow.vertices.size());
  for (size_t i = 0; i < graph.inputs.size(); ++i)
    takes[flow.inputs[i]] = i != state && is_float(graph.inputs[i].dtype);
  for (size_t i = 0; i < takes.size(); ++i) {
    const Vertex& vertex = flow.vertices[i];
    if (vertex.is_lookup || std::ranges::any_of(vertex.sources, [&](int source) { return takes[source]; }))
      takes[i] = true;
  }
  return takes;
}

// An input's next value is the nearest output of its shape: later layers' states have that shape too. A model
// that takes in no other data is taken for a plain function of the input, and so is a path through attention.
std::vector<Tie> likely_ties(Graph graph, const DataFlow& flow, std::span<const Tie> given) {
  std::vector<Tie> ties;
  ShapeEnv env(ShapeEnv::Mode::kProve);
  infer_graph(graph, env);
  for (size_t input = 0; input < graph.inputs.size(); ++input) {
    if (std::ranges::count(given, input, &Tie::input) != 0) continue;
    const std::vector<bool> is_mixed = takes_new_data(graph, flow, input);
    if (std::ranges::none_of(flow.outputs, [&](int output) { return is_mixed[output]; })) continue;
    const std::vector<int> layers = layers_from(flow, flow.inputs[input]);
    std::multimap<int, size_t> candidates;
    for (size_t output = 0; output < graph.outputs.size(); ++output) {
      const int distance = layers[flow.outputs[output]];
      if (distance >= 0 && distance < kFar && std::ranges::count(given, output, &Tie::output) == 0 &&
          could_replace(graph, graph.outputs[output], graph.inputs[input]))
        candidates.emplace(distance, output);
    }
    for (const auto& [distance, output] : candidates) {
      if (distance == candidates.begin()->first) ties.push_back({input, output});
    }
  }
  return ties;
}

}  // namespace

std::map<std::shared_ptr<const StoredTensor>, std::string> find_fed_back_weights(const Graph& graph,
                                                                                 const States& states) {
  DataFlow flow(graph);
  std::map<std::shared_ptr<const StoredTensor>, std::string> found;
  const auto close_cycles = [&](std::span<const Tie> ties, const char* reason) {
    for (const Tie& tie : ties) flow.back_edges.push_back({flow.outputs[tie.output], flow.inputs[tie.input]});
    for (const auto& weights : weights_on_cycles(flow)) found.emplace(weights, reason);
  };
  close_cycles(states.ties, "its result is fed back to it, so its error would build up");
  if (states.may_have_more) {
    close_cycles(
        likely_ties(graph, flow, states.ties),
        "its error would build up if an output is an input's next value; --state none says that none is");
  }
  return found;
}

}  // namespace npurt
