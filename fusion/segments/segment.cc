#include "fusion/segments/segment.h"

#include <algorithm>
#include <numeric>
#include <unordered_map>

#include "formats/element.h"
#include "fusion/internal_ops.h"
#include "fusion/segments/cache_updates.h"
#include "fusion/segments/empty_parts.h"
#include "fusion/segments/sliced_ranges.h"
#include "fusion/segments/uniform_values.h"
#include "graph/infer.h"

namespace npurt {
namespace {

// Each earlier segment may hand on sizes of 0, 1 or more, which take a plan each. So a segment that read from
// many, such as the boxes of 80 classes, would need a new plan in every run; only the node that joins them
// does.
constexpr size_t kMaxOrigins = 4;

void drop_shape_arithmetic(Graph& graph) {
  for (Node& node : graph.nodes) {
    const std::optional<Dims>& contents = graph.values[node.outputs[0]].contents;
    if (node.outputs.size() == 1 && contents)
      node = {&kContentsOp, node.name, {}, node.outputs, {}, Parameters(Contents{*contents})};
  }
  remove_dead_code(graph);
}

// Copies instructions into a graph while inferring them.
class Specializer {
 public:
  Specializer(const LinearGraph& linear, const SegmentRequest& request, ShapeEnv& env)
      : linear_(linear), request_(request), env_(env), position_(request.start) {}

  Segment run() {
    while (position_ < linear_.end() && step(linear_.code[position_])) {
      if (position_ == linear_.repeat_from) break;
    }
    ports_.start = request_.start;
    ports_.end = position_;
    for (const int variable : defined_) hand_on(variable);
    order_outputs();
    drop_shape_arithmetic(graph_);
    if (linear_.carried > 0) shorten_sliced_ranges(graph_);
    return std::move(segment_);
  }

  // A condition on the sizes that does not hold is the cause of whatever goes wrong after it.
  void report_broken_expectation() const {
    const auto is_false = [&](const Dim& element) { return element.evaluate(env_.hints()) == 0; };
    for (const Node& node : graph_.nodes) {
      if (node.op->kind != OpKind::kCheck) continue;
      const std::optional<Dims>& condition = graph_.values[node.inputs[1]].contents;
      if (condition && std::ranges::any_of(*condition, is_false))
        fail(ErrorCode::kInvalidArgument, "{}: {}", node_label(node), node.attributes.text("message"));
    }
  }

 private:
  // A variable inside this segment.
  struct Local {
    ValueId value = kNoValue;  // None yet for an alias that nothing here has read.
    int alias_of = kNoValue;   // A variable from before the segment.
    int output = -1;           // The first output of the graph that holds it.
  };

  // Returns whether it took the instruction.
  bool step(const Instruction& instruction) {
    switch (instruction.kind) {
      case Instruction::Kind::kNode:
        return has_room_for(instruction) && place_node(instruction);
      case Instruction::Kind::kBranch:
        return has_room_for(instruction) && take_branch(instruction);
      case Instruction::Kind::kMove:
        move(instruction);
        return true;
      case Instruction::Kind::kOutput:
        add_output(instruction.inputs[0], instruction.target);
        ++position_;
        return true;
      default:
        return cut(instruction, "depends on run-time values");
    }
  }

  bool is_first() const { return position_ == request_.start; }

  bool cut(const Instruction& before, std::string_view why) {
    ports_.reason = fmt::format("{} {}", node_label(*before.node), why);
    return false;
  }

  bool wait_for(const Instruction& instruction, int variable) {
    if (is_first()) segment_.needed = variable;
    return cut(instruction, "depends on run-time values");
  }

  bool has_room_for(const Instruction& instruction) {
    for (const int input : instruction.inputs) {
      const int earlier = input == kNoValue ? kNoValue : outer_variable(input);
      const int origin = earlier == kNoValue ? -1 : request_.origin(earlier);
      if (origin >= 0 && origins_.size() <= kMaxOrigins && std::ranges::count(origins_, origin) == 0)
        origins_.push_back(origin);
    }
    return is_first() || (!request_.is_one_node && origins_.size() <= kMaxOrigins) ||
           cut(instruction, "follows sizes that depend on run-time values");
  }

  // The variable from before the segment that this one stands for, if any.
  int outer_variable(int variable) const {
    const auto found = locals_.find(variable);
    if (found != locals_.end()) return found->second.alias_of;
    return linear_.variables[variable].value->constant ? kNoValue : variable;
  }

  ValueId add(Value value) {
    graph_.values.push_back(std::move(value));
    return static_cast<ValueId>(graph_.values.size()) - 1;
  }

  ValueId add_constant(const std::string& name, std::shared_ptr<const StoredTensor> stored) {
    Value value{name, std::move(stored)};
    infer_constant(value);
    return add(std::move(value));
  }

  ValueId transposed(ValueId from, Shape order) {
    const ValueId to = add({graph_.values[from].name});
    infer_node(
        graph_,
        graph_.nodes.emplace_back(Node{find_op("Transpose"), "", {from}, {to}, {{"perm", std::move(order)}}}),
        env_);
    return to;
  }

  ValueId add_input(int variable) {
    const InputPattern& pattern = request_.pattern(variable);
    const std::string& name = linear_.variables[variable].value->name;
    const ValueId input = add({name, nullptr, pattern.dtype, pattern.dims, pattern.contents});
    graph_.inputs.push_back({name, input, pattern.dtype});
    ports_.inputs.push_back(variable);
    if (pattern.is_ones) {
      uniform_.add_ones(input);
      segment_.ones.push_back(graph_.inputs.size() - 1);
    }
    const ValueId stored = pattern.constant ? add_constant(name, pattern.constant) : input;
    const int axis = linear_.variables[variable].cache_axis;
    const auto rank = static_cast<int>(pattern.dims.size());
    return axis < 0 || axis >= rank ? stored : transposed(stored, axis_from_front(axis, rank));
  }

  ValueId value_of(int variable) {
    if (variable == kNoValue) return kNoValue;
    const int outer = outer_variable(variable);
    Local& local = locals_[variable];
    local.alias_of = outer;
    if (local.value != kNoValue) return local.value;
    if (outer != kNoValue) return local.value = outer == variable ? add_input(variable) : value_of(outer);
    const Value& source = *linear_.variables[variable].value;
    return local.value = add_constant(source.name, source.constant);
  }

  void define(int variable, Local local) {
    locals_[variable] = local;
    defined_.push_back(variable);
  }

  bool place_node(const Instruction& instruction) {
    Node node = *instruction.node;
    std::ranges::transform(instruction.inputs, node.inputs.begin(),
                           [&](int input) { return value_of(input); });
    std::ranges::transform(instruction.outputs, node.outputs.begin(),
                           [&](int output) { return add({linear_.variables[output].value->name}); });
    if (const Inference inference = infer_node(graph_, node, env_); !inference.complete) {
      if (inference.needed == kNoValue) fail(ErrorCode::kInternal, "{} has no sizes", node_label(node));
      return wait_for(
          instruction,
          instruction.inputs[std::ranges::find(node.inputs, inference.needed) - node.inputs.begin()]);
    }
    if (node.op->kind == OpKind::kReshape && linear_.variables[instruction.inputs[0]].is_carried)
      equate_last_size(node);
    if (const std::optional<Dim> element = uniform_.follow(graph_, node, env_)) {
      const Dim count = product(graph_.dims(node.outputs[0]));
      if (count.is_constant() && count.constant() <= kMaxContents)
        graph_.values[node.outputs[0]].contents = Dims(count.constant(), *element);
    }
    if (node.op->kind == OpKind::kConcat) {
      const ValueId first = node.inputs[0];
      empty_parts_.drop_misfits(graph_, node, *instruction.node, env_);
      // A trip that appends nothing passes its value on.
      if (linear_.variables[instruction.inputs[0]].is_carried &&
          graph_.dims(node.outputs[0]) == graph_.dims(first)) {
        define(instruction.outputs[0], {first, outer_variable(instruction.inputs[0])});
        ++position_;
        return true;
      }
    }
    if (is_first()) {
      segment_.first_node_fixes_sizes =
          std::ranges::any_of(env_.equalities(), [](const auto& pair) { return pair.second.is_constant(); });
    }
    for (size_t i = 0; i < node.outputs.size(); ++i) {
      settle(graph_.values[node.outputs[i]]);
      define(instruction.outputs[i], {node.outputs[i]});
    }
    if (node.outputs.size() > 1 || !fold(graph_.values[node.outputs[0]]))
      graph_.nodes.push_back(std::move(node));
    ++position_;
    return true;
  }

  // A reshape that keeps all sizes but the last keeps that too. Once its symbol is merged, the reshape
  // plainly does nothing, and a carried value can grow through it, as the sizes of a sequence do.
  void equate_last_size(const Node& reshape) {
    const Dims& from = graph_.dims(reshape.inputs[0]);
    const Dims& to = graph_.dims(reshape.outputs[0]);
    if (!from.empty() && from.size() == to.size() && std::equal(from.begin(), from.end() - 1, to.begin()))
      env_.equal(from.back(), to.back());
  }

  bool take_branch(const Instruction& branch) {
    const ValueId id = value_of(branch.inputs[0]);
    const Value& condition = graph_.values[id];
    if (condition.dtype != DType::kBool || !env_.equal(product(*condition.dims), 1)) {
      fail(kInvalid, "{}: the condition is {} {}, not one bool", node_label(*branch.node),
           dtype_name(condition.dtype), env_.text(*condition.dims));
    }
    if (!condition.contents) return wait_for(branch, branch.inputs[0]);
    position_ = env_.equal((*condition.contents)[0], 0) ? branch.target : position_ + 1;
    return true;
  }

  void move(const Instruction& instruction) {
    for (size_t i = 0; i < instruction.inputs.size(); ++i) {
      const int outer = outer_variable(instruction.inputs[i]);
      define(instruction.outputs[i], {outer == kNoValue ? value_of(instruction.inputs[i]) : kNoValue, outer});
    }
    position_ = instruction.target;
  }

  void add_port(Port port, int cache_axis, SegmentPorts::Output output) {
    const auto rank = static_cast<int>(graph_.dims(port.value).size());
    if (cache_axis >= rank && output.port >= 0)
      fail(kInvalid, "the output '{}' lacks the axis that its state grows along", port.name);
    if (cache_axis >= 0 && cache_axis < rank)
      port.value = transposed(port.value, axis_to_front(cache_axis, rank));
    output.has_contents = graph_.values[port.value].contents.has_value();
    graph_.outputs.push_back(std::move(port));
    ports_.outputs.push_back(output);
  }

  void add_output(int variable, int number) {
    Port port = linear_.graph->outputs[number];
    port.value = value_of(variable);
    if (graph_.dtype(port.value) != port.dtype) {
      fail(ErrorCode::kInvalidModel, "the output '{}' is declared as {}, but it is {}", port.name,
           dtype_name(port.dtype), dtype_name(graph_.dtype(port.value)));
    }
    if (int& first = locals_[variable].output; first < 0) first = static_cast<int>(graph_.outputs.size());
    add_port(std::move(port), number < std::ssize(linear_.cache_axes) ? linear_.cache_axes[number] : -1,
             {.port = number});
  }

  void hand_on(int variable) {
    const Variable& own = linear_.variables[variable];
    if (own.last_use < position_) return;
    const Local local = locals_[variable];
    if (local.output >= 0) {
      ports_.outputs[local.output].variable = variable;
    } else if (local.alias_of != kNoValue && linear_.variables[local.alias_of].cache_axis == own.cache_axis) {
      ports_.aliases.push_back({local.alias_of, variable});
    } else {
      const ValueId value = value_of(variable);
      add_port({graph_.values[value].name, value, graph_.dtype(value)}, own.cache_axis,
               {.variable = variable});
    }
  }

  // As the model lists them, so that the first of its outputs with a problem is the one that is reported.
  void order_outputs() {
    std::vector<size_t> order(graph_.outputs.size());
    std::iota(order.begin(), order.end(), 0);
    std::ranges::stable_sort(order, {}, [&](size_t index) { return ports_.outputs[index].port; });
    const std::vector<Port> ports = graph_.outputs;
    const std::vector<SegmentPorts::Output> outputs = ports_.outputs;
    for (size_t place = 0; place < order.size(); ++place) {
      graph_.outputs[place] = ports[order[place]];
      ports_.outputs[place] = outputs[order[place]];
    }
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

  const LinearGraph& linear_;
  const SegmentRequest& request_;
  ShapeEnv& env_;
  int position_;
  Segment segment_;
  Graph& graph_ = segment_.graph;
  SegmentPorts& ports_ = segment_.ports;
  std::unordered_map<int, Local> locals_;
  std::vector<int> defined_;
  std::vector<int> origins_;
  UniformValues uniform_;
  EmptyParts empty_parts_{*linear_.graph};
};

}  // namespace

Segment specialize(const LinearGraph& linear, const SegmentRequest& request, ShapeEnv& env) {
  Specializer specializer(linear, request, env);
  try {
    return specializer.run();
  } catch (const Error& error) {
    if (error.code() == ErrorCode::kInvalidArgument) specializer.report_broken_expectation();
    throw;
  }
}

}  // namespace npurt
