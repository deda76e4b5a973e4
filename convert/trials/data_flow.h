// How the numbers flow through a model, across the borders of its subgraphs.
#pragma once

#include <memory>
#include <vector>

#include "graph/graph.h"

namespace npurt {

using Vertices = std::vector<int>;

// A value of the graph or of a subgraph.
struct Vertex {
  Vertices sources;          // All are earlier ones. Of the attention op's operands, only the queries count.
  Vertices keys_and_values;  // If it is attention, or may be a part of it.
  std::shared_ptr<const StoredTensor> weights;  // Of the layer that gives it.
  bool has_obstacle = false;                    // To narrow weights.
  bool is_convolution = false;
  bool is_attention = false;  // See is_attention().
  bool is_softmax = false;    // Or holds one, as the attention op does.
  bool is_new_data = false;   // Floats made of integers: a token's embedding, or converted samples.
  bool computes = false;      // It does more than move or convert its operands' elements.
  bool is_attended = false;   // It becomes the keys or values of softmax attention, with no layer between.
};

struct BackEdge {
  int from;
  int to;
};

class DataFlow {
 public:
  explicit DataFlow(const Graph& graph);

  std::vector<Vertex> vertices;
  std::vector<BackEdge> back_edges;  // Of the Loops' carried values.
  Vertices inputs;
  Vertices outputs;

 private:
  int add(Vertex vertex);
  Vertices add_graph(Graph graph, const Vertices& arguments);
  Vertices add_node(const Graph& graph, const Uses& uses, const Node& node, Vertices operands,
                    const std::vector<bool>& is_from_integers);
  Vertices add_control(const Node& node, Vertices operands);
  void mark_attended();
};

// For each output, whether it only holds the keys or values of attention. The first output never counts.
std::vector<bool> find_cache_outputs(const Graph& graph);

}  // namespace npurt
