#include "fusion/segments/segment.h"

#include <algorithm>

#include "formats/element.h"
#include "fusion/internal_ops.h"
#include "graph/infer.h"

namespace npurt {
namespace {

// Copies a graph while inferring it. A node that cannot be inferred yet is copied as it is, and its
// outputs have no sizes.
class Specialiser {
 public:
  explicit Specialiser(ShapeEnv& env) : env_(env) {}

  void run(const Graph& source, std::span<const InputPattern> patterns) {
    std::vector<ValueId> inputs;
    for (size_t i = 0; i < patterns.size(); ++i) {
      const InputPattern& pattern = patterns[i];
      Port& port = graph.inputs.emplace_back(source.inputs[i]);
      port.value = add({port.name, nullptr, pattern.dtype, pattern.dims, pattern.contents});
      inputs.push_back(pattern.constant ? add_constant(port.name, pattern.constant) : port.value);
    }
    const std::vector<ValueId> outputs = copy(source, inputs);
    graph.outputs = source.outputs;
    for (size_t i = 0; i < outputs.size(); ++i) graph.outputs[i].value = outputs[i];
  }

  // A condition on the sizes that does not hold is the cause of whatever goes wrong after it.
  void report_broken_expectation() const {
    const auto is_false = [&](const Dim& element) { return element.evaluate(env_.hints()) == 0; };
    for (const Node& node : graph.nodes) {
      if (node.op->kind != OpKind::kCheck) continue;
      const std::optional<Dims>& condition = graph.values[node.inputs[1]].contents;
      if (condition && std::ranges::any_of(*condition, is_false))
        fail(ErrorCode::kInvalidArgument, "{}: {}", node_label(node), node.attributes.text("message"));
    }
  }

  Graph graph;
  // Nodes whose inputs all have sizes but whose outputs have none, each with the input that it lacks.
  std::vector<std::pair<int, ValueId>> blocked;

 private:
  ValueId add(Value value) {
    graph.values.push_back(std::move(value));
    return static_cast<ValueId>(graph.values.size()) - 1;
  }

  ValueId add_constant(const std::string& name, std::shared_ptr<const StoredTensor> stored) {
    Value value{name, std::move(stored)};
    infer_constant(value);
    return add(std::move(value));
  }

  std::vector<ValueId> copy(const Graph& source, const std::vector<ValueId>& inputs) {
    std::vector<ValueId> copied(source.values.size(), kNoValue);
    for (size_t i = 0; i < inputs.size(); ++i) copied[source.inputs[i].value] = inputs[i];
    const auto lookup = [&](ValueId value) {
      if (value != kNoValue && copied[value] == kNoValue) {
        copied[value] = add_constant(source.values[value].name, source.values[value].constant);
      }
      return value == kNoValue ? kNoValue : copied[value];
    };
    for (const Node& original : source.nodes) {
      Node node = original;
      std::transform(node.inputs.begin(), node.inputs.end(), node.inputs.begin(), lookup);
      for (ValueId& output : node.outputs) output = add({source.values[output].name});
      const std::vector<ValueId> outputs = place(std::move(node));
      for (size_t i = 0; i < outputs.size(); ++i) copied[original.outputs[i]] = outputs[i];
    }
    std::vector<ValueId> outputs;
    for (const Port& port : source.outputs) outputs.push_back(lookup(port.value));
    return outputs;
  }

  std::vector<ValueId> place(Node node) {
    const auto index = static_cast<int>(graph.nodes.size());
    const bool is_if = node.op->kind == OpKind::kIf;
    if (is_if && graph.values[node.inputs[0]].contents) return inline_branch(node);

    const auto has_sizes = [&](ValueId input) { return input == kNoValue || graph.values[input].dims; };
    if (!std::all_of(node.inputs.begin(), node.inputs.end(), has_sizes)) {
      return graph.nodes.emplace_back(std::move(node)).outputs;
    }
    if (node.op->is_control()) {
      infer_node(graph, node, env_);  // Only to check the operands.
      block(index, node, is_if ? node.inputs[0] : kNoValue);
    } else if (const Inference inference = infer_node(graph, node, env_); !inference.complete) {
      if (inference.needed == kNoValue) fail(ErrorCode::kInternal, "{} has no sizes", node_label(node));
      block(index, node, inference.needed);
    } else {
      for (const ValueId output : node.outputs) settle(graph.values[output]);
      if (node.outputs.size() == 1 && fold(graph.values[node.outputs[0]])) return node.outputs;
    }
    return graph.nodes.emplace_back(std::move(node)).outputs;
  }

  void block(int index, const Node& node, ValueId needed) {
    blocked.emplace_back(index, needed);
    for (const ValueId output : node.outputs) {
      graph.values[output].dims.reset();
      graph.values[output].contents.reset();
    }
  }

  std::vector<ValueId> inline_branch(const Node& node) {
    const Dims condition = *graph.values[node.inputs[0]].contents;
    if (condition.size() != 1) {
      fail(ErrorCode::kInvalidArgument, "{}: the condition has {} elements, not 1", node_label(node),
           condition.size());
    }
    const Graph& branch = node.attributes.graph(env_.equal(condition[0], 0) ? "else_branch" : "then_branch");
    if (branch.inputs.size() + 1 != node.inputs.size() || branch.outputs.size() != node.outputs.size()) {
      fail(ErrorCode::kInvalidModel, "{}: a branch does not match the node's operands", node_label(node));
    }
    return copy(branch, {node.inputs.begin() + 1, node.inputs.end()});
  }

  // Later passes tell broadcasting and emptiness from constant sizes alone.
  void settle(Value& value) {
    for (Dim& dim : value.dims.value()) {
      if (dim.is_constant()) continue;
      if (dim.evaluate(env_.hints()) <= 1) {
        dim = env_.fix(dim);
      } else {
        env_.expect_at_least(dim, 1);
      }
    }
  }

  static bool fold(Value& value) {
    const std::optional<Shape> numbers = value.contents ? constant_shape(*value.contents) : std::nullopt;
    const std::optional<Shape> shape = numbers ? constant_shape(*value.dims) : std::nullopt;
    if (shape)
      value.constant =
          std::make_shared<const StoredTensor>(as_stored(from_ints(value.dtype, *shape, *numbers)));
    return shape.has_value();
  }

  ShapeEnv& env_;
};

bool is_shape_arithmetic(const Graph& graph, const Node& node) {
  return node.outputs.size() == 1 && graph.values[node.outputs[0]].contents;
}

void drop_shape_arithmetic(Graph& graph) {
  for (Node& node : graph.nodes) {
    if (is_shape_arithmetic(graph, node)) {
      node = {&kContentsOp, node.name, {},
              node.outputs, {},        Parameters(Contents{*graph.values[node.outputs[0]].contents})};
    }
  }
  remove_dead_code(graph);
}

// Marks the nodes that `wanted` values come from, without going past those that `stop` accepts.
template <typename Stop>
std::vector<bool> ancestors(const Graph& graph, std::vector<bool>& wanted, const Stop& stop) {
  std::vector<bool> marked(graph.nodes.size());
  for (auto index = std::ssize(graph.nodes) - 1; index >= 0; --index) {
    const Node& node = graph.nodes[index];
    if (stop(index) ||
        std::none_of(node.outputs.begin(), node.outputs.end(), [&](ValueId v) { return wanted[v]; })) {
      continue;
    }
    marked[index] = true;
    for (const ValueId input : node.inputs) {
      if (input != kNoValue) wanted[input] = true;
    }
  }
  return marked;
}

// Splits a graph so that the head computes only what the blocked nodes wait for. All else goes to the
// tail, where it can still be fused with what follows.
class Cutter {
 public:
  Cutter(const Graph& graph, const std::vector<std::pair<int, ValueId>>& blocked)
      : graph_(graph),
        slots_(graph.values.size(), -1),
        steers_(graph.values.size()),
        is_loop_(graph.nodes.size()) {
    segment_.head = graph;
    segment_.head.outputs.clear();
    tail_.reason = node_label(graph.nodes[blocked[0].first]) + " depends on run-time values";
    for (const Port& port : graph.inputs) slots_[port.value] = tail_.slot_count++;
    for (const auto& [index, needed] : blocked) wait_for(index, needed);
  }

  Segment run() && {
    std::vector<bool> in_head(graph_.values.size());
    for (const Port& port : segment_.head.outputs) in_head[port.value] = true;
    const std::vector<bool> head_nodes = ancestors(
        graph_, in_head, [&](int64_t index) { return is_shape_arithmetic(graph_, graph_.nodes[index]); });
    std::vector<bool> in_tail(graph_.values.size());
    for (const Port& port : graph_.outputs) in_tail[port.value] = true;
    const std::vector<bool> tail_nodes =
        ancestors(graph_, in_tail, [&](int64_t index) { return head_nodes[index] || is_loop_[index]; });

    tail_.graph = {graph_.values, {}, {}, graph_.outputs};
    for (size_t index = 0; index < graph_.nodes.size(); ++index) {
      if (tail_nodes[index]) tail_.graph.nodes.push_back(graph_.nodes[index]);
      for (const ValueId output : graph_.nodes[index].outputs) {
        if (head_nodes[index] && in_tail[output]) export_from_head(output);
      }
    }
    const std::vector<bool> computed = number_loops();
    for (ValueId value = 0; value < std::ssize(in_tail); ++value) {
      if (in_tail[value] && slots_[value] >= 0 && !graph_.values[value].constant && !computed[value])
        add_tail_input(value);
    }
    remove_dead_code(tail_.graph);
    drop_shape_arithmetic(segment_.head);
    segment_.tail = std::move(tail_);
    return std::move(segment_);
  }

 private:
  void wait_for(int index, ValueId needed) {
    const Node& node = graph_.nodes[index];
    is_loop_[index] = needed == kNoValue;
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      const ValueId input = node.inputs[i];
      if (input == kNoValue) continue;
      // A rule reveals one need at a time, so its other small integer parameters come along at once.
      const Value& value = graph_.values[input];
      const Dim count = product(*value.dims);
      const bool parameter = i > 0 && !node.op->is_control() && value.dtype == DType::kI64 &&
                             !value.constant && !value.contents && count.is_constant() &&
                             count.constant() <= kMaxContents;
      if (input == needed || parameter) steers_[input] = true;
      if (steers_[input] || is_loop_[index]) export_from_head(input);
    }
  }

  void export_from_head(ValueId value) {
    if (slots_[value] >= 0) return;
    slots_[value] = tail_.slot_count++;
    segment_.head.outputs.push_back({graph_.values[value].name, value, graph_.dtype(value), std::nullopt});
  }

  // Returns the values that the tail computes for itself.
  std::vector<bool> number_loops() {
    for (size_t index = 0; index < graph_.nodes.size(); ++index) {
      if (!is_loop_[index]) continue;
      Node& loop = tail_.loops.emplace_back(graph_.nodes[index]);
      for (ValueId& input : loop.inputs) {
        if (input == kNoValue) fail(ErrorCode::kInvalidModel, "{} lacks an input", node_label(loop));
        input = slots_[input];
      }
      for (ValueId& output : loop.outputs) output = slots_[output] = tail_.slot_count++;
    }
    std::vector<bool> computed(graph_.values.size());
    for (const Node& node : tail_.graph.nodes) {
      for (const ValueId output : node.outputs) computed[output] = true;
    }
    return computed;
  }

  void add_tail_input(ValueId id) {
    const Value& value = graph_.values[id];
    Port port{value.name, id, value.dtype, std::nullopt};
    if (value.dims) {
      port.dims.emplace();
      for (const Dim& dim : *value.dims)
        port.dims->push_back({dim.is_constant() ? dim.constant() : -1, dim.text()});
    }
    tail_.graph.inputs.push_back(std::move(port));
    tail_.slots.push_back(slots_[id]);
    tail_.steers.push_back(steers_[id] || value.contents);
  }

  const Graph& graph_;
  std::vector<int> slots_;
  std::vector<bool> steers_;
  std::vector<bool> is_loop_;
  Segment segment_;
  Tail tail_;
};

}  // namespace

Segment first_segment(const Graph& graph, std::span<const InputPattern> inputs, ShapeEnv& env) {
  Specialiser specialiser(env);
  try {
    specialiser.run(graph, inputs);
  } catch (const Error& error) {
    if (error.code() == ErrorCode::kInvalidArgument) specialiser.report_broken_expectation();
    throw;
  }
  if (!specialiser.blocked.empty()) return Cutter(specialiser.graph, specialiser.blocked).run();
  drop_shape_arithmetic(specialiser.graph);
  return {std::move(specialiser.graph), std::nullopt};
}

}  // namespace npurt
