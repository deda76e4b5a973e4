#include "convert/trials/routes.h"

#include <algorithm>
#include <limits>
#include <numeric>
#include <utility>

#include "convert/trials/varying_values.h"
#include "formats/element.h"
#include "graph/op_def.h"
#include "graph/subgraphs.h"

namespace npurt {
namespace {

// A value that doubles on each trip still fits in memory. An inner Loop gets a quarter of its parent's.
constexpr int kMostTrips = 16;
// For a while loop that only counts, which may miss its end on guessed sizes. It is above all of those.
constexpr int kMostCountedTrips = 1 << 14;

int routes_through(const Node& node, std::string_view subgraph) {
  return std::max(1, route_count(node.attributes.graph(subgraph)));
}

// Appends the node that computes the new trip count.
void limit_trips(Graph& graph, Node& loop, std::string_view op, int limit) {
  const Tensor bound = from_doubles(DType::kI64, {}, std::vector<double>(1, limit));
  const auto first = static_cast<ValueId>(graph.values.size());
  graph.values.push_back({.constant = std::make_shared<const StoredTensor>(as_stored(bound))});
  graph.values.emplace_back();
  complete_node(graph.nodes.emplace_back(Node{find_op(op), loop.name, {loop.inputs[0], first}, {first + 1}}));
  loop.inputs[0] = first + 1;
}

bool has_no_trip_count(const Graph& graph, const Node& loop) {
  const std::shared_ptr<const StoredTensor>& trips = graph.values[loop.inputs[0]].constant;
  return trips && to_ints(to_plain(*trips))[0] >= std::numeric_limits<int32_t>::max();
}

// Given the Loop's operands that vary, adds the condition and the carried values that do on a later trip.
std::vector<bool> varying_on_any_trip(const Node& loop, std::vector<bool> operands) {
  const Graph& body = loop.attributes.graph("body");
  for (std::vector<bool> before; before != operands;) {
    before = operands;
    const std::vector<bool> varies = find_varying_values(body, operands);
    for (int64_t i = 0; i <= loop.attributes.integer("carried"); ++i)
      operands[i + 1] = operands[i + 1] || varies[body.outputs[i].value];
  }
  return operands;
}

// Appends a branch's nodes, which then read the If's captures. Gives its results.
std::vector<ValueId> append_branch(Graph& graph, const Node& choice, Graph branch) {
  std::vector<ValueId> ids(branch.values.size());
  std::iota(ids.begin(), ids.end(), static_cast<ValueId>(graph.values.size()));
  graph.values.insert(graph.values.end(), branch.values.begin(), branch.values.end());
  for (size_t i = 0; i < branch.inputs.size(); ++i) ids[branch.inputs[i].value] = choice.inputs[i + 1];
  for (Node& node : branch.nodes) {
    for (ValueId& input : node.inputs) input = input == kNoValue ? input : ids[input];
    for (ValueId& output : node.outputs) output = ids[output];
    graph.nodes.push_back(std::move(node));
  }
  std::vector<ValueId> results;
  for (const Port& output : branch.outputs) results.push_back(ids[output.value]);
  return results;
}

Graph steered(Graph graph, const std::vector<bool>& varying_inputs, int route, int most_trips,
              std::set<const Graph*>* entered) {
  const std::vector<bool> varies = find_varying_values(graph, varying_inputs);
  std::vector<ValueId> ids(graph.values.size());
  std::iota(ids.begin(), ids.end(), 0);
  for (Node& node : std::exchange(graph.nodes, {})) {
    std::vector<bool> operands;  // Whether each varies.
    for (ValueId& input : node.inputs) {
      operands.push_back(input != kNoValue && varies[input]);
      if (input != kNoValue) input = ids[input];
    }
    const auto steer = [&](std::string_view name, int inner_route, int trips) {
      const Graph& subgraph = node.attributes.graph(name);
      if (entered != nullptr) entered->insert(&subgraph);
      return steered(subgraph, {operands.end() - std::ssize(subgraph.inputs), operands.end()}, inner_route,
                     trips, entered);
    };
    if (node.op->kind == OpKind::kLoop) {
      operands = varying_on_any_trip(node, operands);
      // Any other Loop may be over an axis, and its result then needs every trip.
      if (operands[0] || operands[1]) {
        limit_trips(graph, node, "Max", 1);
        limit_trips(graph, node, "Min", most_trips);
        const Tensor truth = from_doubles(DType::kBool, {}, std::vector{1.0});
        node.inputs[1] = static_cast<ValueId>(graph.values.size());
        graph.values.push_back({.constant = std::make_shared<const StoredTensor>(as_stored(truth))});
      } else if (has_no_trip_count(graph, node)) {
        limit_trips(graph, node, "Min", kMostCountedTrips);
      }
      node.attributes.set("body",
                          std::make_shared<const Graph>(steer("body", route, std::max(1, most_trips / 4))));
    } else if (node.op->kind == OpKind::kIf && route == kBoundedRoute) {
      for (const auto& [name, branch] : subgraphs_of(node))
        node.attributes.set(name, std::make_shared<const Graph>(steer(name, route, most_trips)));
    } else if (node.op->kind == OpKind::kIf) {
      const int first_else = routes_through(node, "then_branch");
      const std::vector<ValueId> results =
          append_branch(graph, node,
                        route < first_else ? steer("then_branch", route, most_trips)
                                           : steer("else_branch", route - first_else, most_trips));
      for (size_t i = 0; i < results.size(); ++i) ids[node.outputs[i]] = results[i];
      continue;
    }
    graph.nodes.push_back(std::move(node));
  }
  for (Port& output : graph.outputs) output.value = ids[output.value];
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

Graph on_route(Graph graph, int route, std::set<const Graph*>* entered) {
  if (route == kUnchangedRoute) return graph;
  const std::vector<bool> all(graph.inputs.size(), true);
  return steered(std::move(graph), all, route, kMostTrips, entered);
}

}  // namespace npurt
