#include "importers/onnx/node_order.h"

#include <unordered_map>

#include "base/error.h"

namespace npurt::onnx {
namespace {

using Producers = std::unordered_map<std::string_view, size_t>;

Producers find_producers(const GraphProto& graph) {
  Producers producers;
  for (size_t node = 0; node < graph.nodes.size(); ++node) {
    for (const std::string_view name : graph.nodes[node].outputs) {
      if (!name.empty() && !producers.emplace(name, node).second) {
        fail(ErrorCode::kInvalidModel, "the tensor '{}' is written twice", name);
      }
    }
  }
  return producers;
}

enum class State { kUnneeded, kNeeded, kWaiting, kPlaced };

std::vector<State> mark_needed(const GraphProto& graph, const Producers& producers, NodeOrder& order) {
  std::vector<State> states(graph.nodes.size(), State::kUnneeded);
  std::vector<std::string_view> pending;
  for (const ValueInfoProto& output : graph.outputs) pending.push_back(output.name);
  while (!pending.empty()) {
    const auto producer = producers.find(pending.back());
    order.needed_names.insert(pending.back());
    pending.pop_back();
    if (producer == producers.end() || states[producer->second] == State::kNeeded) continue;
    states[producer->second] = State::kNeeded;
    for (const std::string_view name : names_read(graph.nodes[producer->second])) pending.push_back(name);
  }
  return states;
}

}  // namespace

NodeOrder order_nodes(const GraphProto& graph) {
  NodeOrder order;
  const Producers producers = find_producers(graph);
  std::vector<State> states = mark_needed(graph, producers, order);
  // Depth first, on a stack of its own: a chain may be longer than the call stack is deep.
  std::vector<size_t> stack;
  for (size_t node = graph.nodes.size(); node-- > 0;) stack.push_back(node);
  while (!stack.empty()) {
    const size_t node = stack.back();
    if (states[node] != State::kNeeded) {
      if (states[node] == State::kWaiting) order.nodes.push_back(&graph.nodes[node]);
      states[node] = State::kPlaced;
      stack.pop_back();
      continue;
    }
    states[node] = State::kWaiting;
    for (const std::string_view name : names_read(graph.nodes[node])) {
      const auto producer = producers.find(name);
      if (producer == producers.end()) continue;
      if (states[producer->second] == State::kWaiting) {
        fail(ErrorCode::kInvalidModel, "the tensor '{}' depends on itself", name);
      }
      if (states[producer->second] == State::kNeeded) stack.push_back(producer->second);
    }
  }
  return order;
}

}  // namespace npurt::onnx
