#include "fusion/segments/cache_updates.h"

#include <algorithm>
#include <numeric>
#include <optional>
#include <unordered_map>
#include <utility>

#include "fusion/internal_ops.h"
#include "graph/infer.h"
#include "graph/op_def.h"

namespace npurt {
namespace {

constexpr std::string_view kMark = "in_place";

enum Mark : int64_t { kCopied, kOwnBuffer, kAtOffset };

Mark mark_of(const Node& node) {
  return node.attributes.find(kMark) != nullptr ? static_cast<Mark>(node.attributes.integer(kMark)) : kCopied;
}

// output = Transpose(Concat(Transpose(input), parts...)). For axis 0 the Transposes may be missing.
struct Match {
  ValueId input;
  std::vector<ValueId> parts;
  ValueId output;
  int concat;  // The number of the node; of the last, where one lengthens another's result.
  Mark mark = kOwnBuffer;
};

const Node* made_by(const Graph& graph, const Uses& uses, ValueId value, OpKind kind) {
  const int producer = uses.producer[value];
  return producer >= 0 && graph.nodes[producer].op->kind == kind ? &graph.nodes[producer] : nullptr;
}

// What `value` is a view of with `axis` outermost, or kNoValue.
ValueId stored_form(const Graph& graph, const Uses& uses, ValueId value, int axis) {
  const Node* view = made_by(graph, uses, value, OpKind::kTranspose);
  const auto rank = static_cast<int>(graph.dims(value).size());
  if (view != nullptr && view->parameters.equals(Permutation{axis_from_front(axis, rank)}))
    return view->inputs[0];
  return axis == 0 ? value : kNoValue;
}

std::optional<Match> find_update(const Graph& graph, const Uses& uses, ValueId output) {
  const Node* after = made_by(graph, uses, output, OpKind::kTranspose);
  ValueId value = after != nullptr ? after->inputs[0] : output;
  const Node* last = made_by(graph, uses, value, OpKind::kConcat);
  if (last == nullptr) return std::nullopt;
  const int axis = last->axis();
  const auto rank = static_cast<int>(graph.dims(output).size());
  if (after != nullptr ? !after->parameters.equals(Permutation{axis_to_front(axis, rank)}) : axis != 0)
    return std::nullopt;

  Match match{.output = output, .concat = uses.producer[value]};
  for (; uses.producer[value] >= 0; value = graph.nodes[uses.producer[value]].inputs[0]) {
    const Node& node = graph.nodes[uses.producer[value]];
    if (node.op->kind == OpKind::kConcat && node.axis() == axis) {
      match.parts.insert(match.parts.end(), node.inputs.rbegin(), node.inputs.rend() - 1);
    } else if (node.op->kind != OpKind::kReshape || graph.dims(node.inputs[0]) != graph.dims(value)) {
      break;
    }
  }
  std::ranges::reverse(match.parts);
  match.input = stored_form(graph, uses, value, axis);
  const bool grows = match.input != kNoValue && product(graph.dims(match.input)) != 0 &&
                     graph.dims(match.input)[0] != graph.dims(output)[0];
  return grows ? std::optional(std::move(match)) : std::nullopt;
}

// Adds nodes in the place of one.
struct Replacer {
  Graph& graph;
  const Node& old;
  ShapeEnv& env;

  ValueId add(std::string_view op, std::vector<ValueId> inputs, Attributes attributes,
              ValueId output = kNoValue) {
    if (output == kNoValue) {
      output = static_cast<ValueId>(graph.values.size());
      graph.values.push_back({graph.values[old.outputs[0]].name});
    }
    graph.nodes.push_back({find_op(op), old.name, std::move(inputs), {output}, std::move(attributes)});
    infer_node(graph, graph.nodes.back(), env);
    return output;
  }

  // Joins in the stored order, and lets the old result be a view of that.
  void add_update(const Match& match) {
    const int axis = old.axis();
    const auto rank = static_cast<int>(graph.dims(match.output).size());
    ValueId part =
        match.parts.size() > 1 ? add("Concat", match.parts, {{"axis", int64_t{axis}}}) : match.parts[0];
    const bool is_turned = match.output != old.outputs[0];
    if (is_turned) part = add("Transpose", {part}, {{"perm", axis_to_front(axis, rank)}});
    add("Concat", {match.input, part}, {{"axis", int64_t{0}}, {std::string(kMark), int64_t{match.mark}}},
        match.output);
    if (is_turned) add("Transpose", {match.output}, {{"perm", axis_from_front(axis, rank)}}, old.outputs[0]);
  }

  // Gathers from `stored`, and moves the indices' axes to where they belong.
  void add_gather(ValueId stored) {
    Attributes attributes = old.attributes;
    attributes.set("axis", int64_t{0});
    const ValueId picked = add("Gather", {stored, old.inputs[1]}, std::move(attributes));
    Shape perm(graph.dims(picked).size());
    std::iota(perm.begin(), perm.end(), 0);
    const auto others = perm.begin() + std::ssize(graph.dims(old.inputs[1]));
    std::rotate(perm.begin(), others, others + old.axis());
    add("Transpose", {picked}, {{"perm", std::move(perm)}}, old.outputs[0]);
  }
};

// Its kernels take dense data, so a Gather of a few entries would otherwise start with a copy of them all.
void gather_in_stored_order(Graph& graph, ShapeEnv& env) {
  const Uses uses(graph);
  std::vector<ValueId> stored;
  for (const Node& node : graph.nodes) {
    const bool may_turn = node.op->kind == OpKind::kGather && node.axis() > 0;
    stored.push_back(may_turn ? stored_form(graph, uses, node.inputs[0], node.axis()) : kNoValue);
  }
  std::vector<Node> nodes = std::exchange(graph.nodes, {});
  for (size_t index = 0; index < nodes.size(); ++index) {
    if (stored[index] != kNoValue) {
      Replacer{graph, nodes[index], env}.add_gather(stored[index]);
    } else {
      graph.nodes.push_back(std::move(nodes[index]));
    }
  }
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
  if (linear.cache_axes.empty() && linear.carried == 0) return;
  Graph& head = segment.graph;
  const Uses uses(head);
  std::unordered_map<int, Match> matches;  // By the number of the Concat node.
  std::vector<bool> is_replaced(head.nodes.size());
  for (size_t index = 0; index < head.outputs.size(); ++index) {
    const ValueId output = head.outputs[index].value;
    std::optional<Match> match = find_update(head, uses, output);
    if (!match || dtype_bits(head.dtype(output)) < 8) continue;
    const auto input = std::ranges::find(head.inputs, match->input, &Port::value);
    if (input == head.inputs.end()) continue;
    const int variable = segment.ports.inputs[input - head.inputs.begin()];
    const Dim entry_bytes =
        product(std::span(head.dims(output)).subspan(1)) * byte_size(head.dtype(output), 1);
    if (!exact_div(entry_bytes, alignment)) match->mark = kAtOffset;
    const bool is_cache = variable == segment.ports.outputs[index].port &&
                          variable < std::ssize(linear.cache_axes) && linear.cache_axes[variable] >= 0;
    if (!linear.variables[variable].is_carried && !is_cache) continue;
    if (matches.emplace(match->concat, *match).second) is_replaced[uses.producer[output]] = true;
  }
  std::vector<Node> nodes = std::exchange(head.nodes, {});
  for (int index = 0; index < std::ssize(nodes); ++index) {
    if (const auto match = matches.find(index); match != matches.end()) {
      Replacer{head, nodes[index], env}.add_update(match->second);
    } else if (!is_replaced[index]) {
      head.nodes.push_back(std::move(nodes[index]));
    }
  }
  if (linear.carried > 0) gather_in_stored_order(head, env);
}

bool is_cache_update(const Node& node) { return mark_of(node) != kCopied; }
bool appends_own_buffer(const Node& update) { return mark_of(update) == kOwnBuffer; }

std::vector<CacheUpdate> cache_updates_of(const Plan& plan) {
  std::vector<CacheUpdate> updates;
  for (const Node& node : plan.graph.nodes) {
    const bool is_append = node.op == &kAppendOp;
    if (!is_append && !is_cache_update(node)) continue;
    updates.push_back({.input = port_of(plan.graph.inputs, node.inputs[0]),
                       .output = port_of(plan.graph.outputs, node.outputs[0]),
                       .buffers = {node.inputs[0], node.outputs[0]},
                       .part = is_append ? kNoValue : node.inputs[1]});
  }
  return updates;
}

bool unmark_cache_updates(Graph& graph, std::span<const CacheUpdate> updates) {
  bool any = false;
  for (Node& node : graph.nodes) {
    const auto is_its_own = [&](const CacheUpdate& update) {
      return graph.inputs[update.input].value == node.inputs[0];
    };
    if (!is_cache_update(node) || std::ranges::none_of(updates, is_its_own)) continue;
    node.attributes.set(kMark, int64_t{kCopied});
    any = true;
  }
  return any;
}

}  // namespace npurt
