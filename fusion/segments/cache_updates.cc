#include "fusion/segments/cache_updates.h"

#include <algorithm>
#include <numeric>
#include <unordered_map>
#include <utility>

#include "graph/infer.h"
#include "graph/op_def.h"

namespace npurt {
namespace {

constexpr std::string_view kMark = "in_place";

// output = Transpose(Concat(Transpose(input), part))
struct Match {
  ValueId input;
  ValueId output;
  int last_node;
};

const Node* made_by(const Graph& graph, const Uses& uses, ValueId value, OpKind kind) {
  const int producer = uses.producer[value];
  return producer >= 0 && graph.nodes[producer].op->kind == kind ? &graph.nodes[producer] : nullptr;
}

// The number of the Concat node, or -1.
int find_concat(const Graph& graph, const Uses& uses, ValueId input, ValueId output) {
  const Node* after = made_by(graph, uses, output, OpKind::kTranspose);
  const Node* concat = after != nullptr ? made_by(graph, uses, after->inputs[0], OpKind::kConcat) : nullptr;
  if (concat == nullptr || concat->inputs.size() != 2) return -1;
  const Node* before = made_by(graph, uses, concat->inputs[0], OpKind::kTranspose);
  const int axis = concat->axis();
  const auto rank = static_cast<int>(graph.dims(output).size());
  const bool fits = before != nullptr && before->inputs[0] == input &&
                    before->parameters.equals(Permutation{axis_from_front(axis, rank)}) &&
                    after->parameters.equals(Permutation{axis_to_front(axis, rank)}) &&
                    product(graph.dims(input)) != 0 && product(graph.dims(concat->inputs[1])) != 0;
  return fits ? uses.producer[after->inputs[0]] : -1;
}

// Joins in the stored order, and lets the old result be a view of that.
void add_update(Graph& graph, const Node& concat, const Match& match, ShapeEnv& env) {
  const auto add = [&](std::string_view op, std::vector<ValueId> inputs, ValueId output,
                       Attributes attributes) {
    graph.nodes.push_back({find_op(op), concat.name, std::move(inputs), {output}, std::move(attributes)});
    infer_node(graph, graph.nodes.back(), env);
  };
  const int axis = concat.axis();
  const auto rank = static_cast<int>(graph.dims(match.output).size());
  const auto part = static_cast<ValueId>(graph.values.size());
  graph.values.push_back({graph.values[match.output].name});
  add("Transpose", {concat.inputs[1]}, part, {{"perm", axis_to_front(axis, rank)}});
  add("Concat", {match.input, part}, match.output, {{"axis", int64_t{0}}, {std::string(kMark), int64_t{1}}});
  add("Transpose", {match.output}, concat.outputs[0], {{"perm", axis_from_front(axis, rank)}});
}

size_t port_of(const std::vector<Port>& ports, ValueId value) {
  const auto found = std::ranges::find(ports, value, &Port::value);
  if (found == ports.end()) fail(ErrorCode::kInternal, "a cache that grows in place has lost its port");
  return found - ports.begin();
}

}  // namespace

Shape axis_to_front(int axis, int rank) {
  Shape perm(rank);
  std::iota(perm.begin(), perm.end(), 0);
  std::rotate(perm.begin(), perm.begin() + axis, perm.begin() + axis + 1);
  return perm;
}

Shape axis_from_front(int axis, int rank) {
  Shape perm(rank);
  std::iota(perm.begin(), perm.end(), 0);
  std::rotate(perm.begin(), perm.begin() + 1, perm.begin() + axis + 1);
  return perm;
}

void mark_cache_updates(const LinearGraph& linear, Segment& segment, int64_t alignment, ShapeEnv& env) {
  if (linear.cache_axes.empty()) return;
  Graph& head = segment.graph;
  const std::vector<int>& inputs = segment.ports.inputs;
  const Uses uses(head);
  std::unordered_map<int, Match> matches;  // By the number of the Concat node.
  std::vector<bool> is_replaced(head.nodes.size());
  for (size_t index = 0; index < head.outputs.size(); ++index) {
    const int state = segment.ports.outputs[index].port;
    const auto input = std::ranges::find(inputs, state);
    if (input == inputs.end() || state >= std::ssize(linear.cache_axes) || linear.cache_axes[state] < 0)
      continue;
    const ValueId output = head.outputs[index].value;
    const Dim entry_bytes =
        product(std::span(head.dims(output)).subspan(1)) * byte_size(head.dtype(output), 1);
    if (!exact_div(entry_bytes, alignment)) continue;
    const Match match{head.inputs[input - inputs.begin()].value, output, uses.producer[output]};
    const int concat = find_concat(head, uses, match.input, output);
    if (concat >= 0 && matches.emplace(concat, match).second) is_replaced[match.last_node] = true;
  }
  std::vector<Node> nodes = std::exchange(head.nodes, {});
  for (int index = 0; index < std::ssize(nodes); ++index) {
    if (const auto match = matches.find(index); match != matches.end()) {
      add_update(head, nodes[index], match->second, env);
    } else if (!is_replaced[index]) {
      head.nodes.push_back(std::move(nodes[index]));
    }
  }
}

void mark_carried_updates(const LinearGraph& linear, Segment& segment) {
  Graph& graph = segment.graph;
  const Uses uses(graph);
  for (size_t index = 0; index < graph.outputs.size(); ++index) {
    const ValueId output = graph.outputs[index].value;
    const Node* concat = made_by(graph, uses, output, OpKind::kConcat);
    if (concat == nullptr || concat->inputs.size() != 2 || concat->axis() != 0 ||
        dtype_bits(graph.dtype(output)) < 8 || product(graph.dims(concat->inputs[0])) == 0 ||
        product(graph.dims(concat->inputs[1])) == 0)
      continue;
    const auto input = std::ranges::find(graph.inputs, concat->inputs[0], &Port::value);
    if (input != graph.inputs.end() &&
        linear.variables[segment.ports.inputs[input - graph.inputs.begin()]].is_carried)
      graph.nodes[uses.producer[output]].attributes.set(kMark, int64_t{1});
  }
}

bool is_cache_update(const Node& node) { return node.attributes.find(kMark) != nullptr; }

std::vector<CacheUpdate> cache_updates_of(const Plan& plan) {
  std::vector<CacheUpdate> updates;
  for (const Node& node : plan.graph.nodes) {
    if (!is_cache_update(node)) continue;
    updates.push_back({port_of(plan.graph.inputs, node.inputs[0]),
                       port_of(plan.graph.outputs, node.outputs[0]), node.inputs[1]});
  }
  return updates;
}

}  // namespace npurt
