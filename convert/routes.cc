#include "convert/routes.h"

#include <algorithm>

#include "formats/element.h"
#include "graph/op_def.h"
#include "graph/subgraphs.h"

namespace npurt {
namespace {

// A value that doubles on each trip still fits in memory. An inner Loop gets a quarter of its parent's.
constexpr int kMostTrips = 16;

int routes_through(const Node& node, std::string_view subgraph) {
  return std::max(1, route_count(node.attributes.graph(subgraph)));
}

// Appends the nodes that compute its new trip count.
void bound_loop(Graph& graph, Node& loop, int most_trips, std::vector<Node>& nodes) {
  const auto add_value = [&](Value value) {
    graph.values.push_back(std::move(value));
    return static_cast<ValueId>(graph.values.size()) - 1;
  };
  const auto scalar = [&](DType dtype, double number) {
    const Tensor tensor = from_doubles(dtype, {}, std::vector{number});
    return add_value({.constant = std::make_shared<const StoredTensor>(as_stored(tensor))});
  };
  for (const auto& [op, limit] : {std::pair{"Max", 1}, {"Min", most_trips}}) {
    const ValueId bound = scalar(DType::kI64, limit);
    complete_node(nodes.emplace_back(Node{find_op(op), loop.name, {loop.inputs[0], bound}, {add_value({})}}));
    loop.inputs[0] = nodes.back().outputs[0];
  }
  loop.inputs[1] = scalar(DType::kBool, 1);
}

Graph steered(Graph graph, int route, int most_trips) {
  std::vector<Node> nodes;
  for (Node& node : graph.nodes) {
    const auto steer = [&](std::string_view name, int inner_route, int trips) {
      return std::make_shared<const Graph>(steered(node.attributes.graph(name), inner_route, trips));
    };
    if (node.op->kind == OpKind::kLoop) {
      bound_loop(graph, node, most_trips, nodes);
      node.attributes.set("body", steer("body", route, std::max(1, most_trips / 4)));
    } else if (node.op->kind == OpKind::kIf && route == kBoundedRoute) {
      for (const auto& [name, branch] : subgraphs_of(node))
        node.attributes.set(name, steer(name, route, most_trips));
    } else if (node.op->kind == OpKind::kIf) {
      const int first_else = routes_through(node, "then_branch");
      const std::shared_ptr<const Graph> chosen = route < first_else
                                                      ? steer("then_branch", route, most_trips)
                                                      : steer("else_branch", route - first_else, most_trips);
      for (const auto& [name, branch] : subgraphs_of(node)) node.attributes.set(name, chosen);
    }
    nodes.push_back(std::move(node));
  }
  graph.nodes = std::move(nodes);
  return graph;
}

}  // namespace

int route_count(const Graph& graph) {
  int most = 0;
  for (const Node& node : graph.nodes) {
    int routes = 0;
    for (const auto& [name, subgraph] : subgraphs_of(node)) routes += routes_through(node, name);
    most = std::max(most, routes);
  }
  return most;
}

Graph on_route(Graph graph, int route) {
  return route == kUnchangedRoute ? graph : steered(std::move(graph), route, kMostTrips);
}

}  // namespace npurt
