#include "fusion/segments/linear_graph.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "graph/limits.h"
#include "graph/op_def.h"

namespace npurt {
namespace {

using Kind = Instruction::Kind;
using Order = std::vector<int>;  // Numbers of nodes.

// For each node, whether it follows from the `given` values and constants alone.
std::vector<bool> nodes_that_follow(const Graph& graph, std::vector<bool> given) {
  std::vector<bool> follows;
  for (const Node& node : graph.nodes) {
    const auto is_given = [&](ValueId id) {
      return id == kNoValue || given[id] || graph.values[id].constant;
    };
    // Shape arithmetic costs nothing where it stands, and would lose its symbols on the way across a cut.
    follows.push_back(!node.op->is_impure() && !node.op->is_control() &&
                      node.op->role(0) != InputRole::kSizes && std::ranges::all_of(node.inputs, is_given));
    for (const ValueId output : node.outputs) given[output] = follows.back();
  }
  return follows;
}

// Orders a graph's nodes.
class Scheduler {
 public:
  explicit Scheduler(const Graph& graph)
      : graph_(graph), producers_(graph.values.size(), -1), is_placed_(graph.nodes.size()) {
    for (int index = 0; index < std::ssize(graph.nodes); ++index) {
      for (const ValueId output : graph.nodes[index].outputs) producers_[output] = index;
    }
  }

  // Appends `wanted`, behind those of its ancestors that are not there yet.
  void add(int wanted) {
    const size_t first = order.size();
    take(wanted);
    for (size_t next = first; next < order.size(); ++next) {
      for (const ValueId input : graph_.nodes[order[next]].inputs) {
        if (input != kNoValue) take(producers_[input]);
      }
    }
    std::sort(order.begin() + static_cast<ptrdiff_t>(first), order.end());
  }

  // In the graph's order, but what follows from constants waits for its first reader. It is then planned with
  // that reader, and computed once, even if a cut comes between the two.
  void add_rest() {
    const std::vector<bool> is_constant = nodes_that_follow(graph_, std::vector<bool>(graph_.values.size()));
    for (const bool constants : {false, true}) {
      for (int index = 0; index < std::ssize(is_constant); ++index) {
        if (is_constant[index] == constants) add(index);
      }
    }
  }

  Order order;

 private:
  void take(int index) {
    if (index < 0 || is_placed_[index]) return;
    is_placed_[index] = true;
    order.push_back(index);
  }

  const Graph& graph_;
  std::vector<int> producers_;
  std::vector<bool> is_placed_;
};

// Schedules the work that depends on a Loop's captured values and not on its iteration. A view is no work.
void schedule_invariants(const Graph& body, size_t first_captured, Scheduler& scheduler) {
  std::vector<bool> is_captured(body.values.size());
  for (const Port& port : std::span(body.inputs).subspan(first_captured)) is_captured[port.value] = true;
  const std::vector<bool> is_invariant = nodes_that_follow(body, is_captured);
  const std::vector<bool> is_constant = nodes_that_follow(body, std::vector<bool>(body.values.size()));
  for (int index = 0; index < std::ssize(body.nodes); ++index) {
    if (is_invariant[index] && !is_constant[index] && !body.nodes[index].op->is_view()) scheduler.add(index);
  }
}

class Linearizer {
 public:
  // For each value of a graph, its variable, or kNoValue until it is needed.
  struct Scope {
    const Graph& graph;
    std::vector<int> variables = std::vector<int>(graph.values.size(), kNoValue);
  };

  explicit Linearizer(const Graph& graph) : top{graph} {
    linear.graph = &graph;
    linear.code.reserve(graph.nodes.size() + graph.outputs.size());
    for (const Port& port : graph.inputs) top.variables[port.value] = add_variable(&graph.values[port.value]);
  }

  int add_variable(const Value* value) {
    linear.variables.push_back({value});
    return static_cast<int>(linear.variables.size()) - 1;
  }

  int variable(Scope& scope, ValueId id) {
    if (id == kNoValue) return kNoValue;
    if (scope.variables[id] == kNoValue) scope.variables[id] = add_variable(&scope.graph.values[id]);
    return scope.variables[id];
  }

  int emit(Instruction instruction) {
    for (const int input : instruction.inputs) {
      if (input != kNoValue) linear.variables[input].last_use = linear.end();
    }
    linear.code.push_back(std::move(instruction));
    return linear.end() - 1;
  }

  // To new variables, which it returns.
  std::vector<int> emit_move(const std::vector<int>& from) {
    std::vector<int> to(from.size());
    for (int& variable : to) variable = add_variable(&kUnnamed);
    emit({Kind::kMove, nullptr, from, to, linear.end() + 1});
    return to;
  }

  std::vector<int> results(Scope& scope) {
    std::vector<int> found;
    for (const Port& port : scope.graph.outputs) found.push_back(variable(scope, port.value));
    return found;
  }

  void emit_node(Scope& scope, const Node& node) {
    check_node_count(++nodes_);
    Instruction instruction{Kind::kNode, &node, node.inputs, node.outputs};
    for (std::vector<int>* ids : {&instruction.inputs, &instruction.outputs}) {
      for (int& id : *ids) id = variable(scope, id);
    }
    if (node.op->is_control() && std::ranges::count(node.inputs, kNoValue) > 0)
      fail(ErrorCode::kInvalidModel, "{} lacks an input", node_label(node));
    if (node.op->kind == OpKind::kIf) return emit_if(instruction);
    if (node.op->kind == OpKind::kLoop) {
      instruction.kind = Kind::kLoop;
      instruction.inputs = emit_move(instruction.inputs);
    }
    emit(std::move(instruction));
  }

  LinearGraph linear;
  Scope top;

 private:
  static inline const Value kUnnamed;

  void emit_if(const Instruction& whole) {
    const int branch = emit({Kind::kBranch, whole.node, {whole.inputs[0]}});
    const int then_end = emit_branch(whole, "then_branch");
    linear.code[branch].target = linear.end();
    const int else_end = emit_branch(whole, "else_branch");
    linear.code[then_end].target = linear.code[else_end].target = linear.end();
  }

  int emit_branch(const Instruction& whole, std::string_view name) {
    Scope scope{whole.node->attributes.graph(name)};
    const Graph& graph = scope.graph;
    if (graph.inputs.size() + 1 != whole.inputs.size() || graph.outputs.size() != whole.outputs.size())
      fail(ErrorCode::kInvalidModel, "{}: a branch does not match the node's operands",
           node_label(*whole.node));
    for (size_t i = 0; i < graph.inputs.size(); ++i)
      scope.variables[graph.inputs[i].value] = whole.inputs[i + 1];
    Scheduler scheduler(graph);
    scheduler.add_rest();
    for (const int index : scheduler.order) emit_node(scope, graph.nodes[index]);
    return emit({Kind::kMove, whole.node, results(scope), whole.outputs});
  }

  int64_t nodes_ = 0;
};

}  // namespace

LinearGraph linearize_model(const Graph& graph, std::span<const int> cache_axes) {
  Linearizer linearizer(graph);
  LinearGraph& linear = linearizer.linear;
  for (size_t state = 0; state < cache_axes.size(); ++state)
    linear.variables[state].cache_axis = cache_axes[state];
  linear.cache_axes.assign(cache_axes.begin(), cache_axes.end());
  static const Value kPadding{"cache padding"};
  linear.padding = linearizer.add_variable(&kPadding);

  // An output leaves where it is made, so that the plan that makes it writes it to its place.
  std::vector<std::vector<int>> ports_of(graph.values.size());
  for (int port = 0; port < std::ssize(graph.outputs); ++port)
    ports_of[graph.outputs[port].value].push_back(port);
  const auto emit_outputs = [&](ValueId value) {
    for (const int port : std::exchange(ports_of[value], {}))
      linearizer.emit({Kind::kOutput, nullptr, {linearizer.variable(linearizer.top, value)}, {}, port});
  };
  Scheduler scheduler(graph);
  scheduler.add_rest();
  for (const int index : scheduler.order) {
    linearizer.emit_node(linearizer.top, graph.nodes[index]);
    for (const ValueId output : graph.nodes[index].outputs) {
      if (!ports_of[output].empty() && ports_of[output][0] < std::ssize(cache_axes))
        linear.variables[linearizer.top.variables[output]].cache_axis = cache_axes[ports_of[output][0]];
      emit_outputs(output);
    }
  }
  for (const Port& port : graph.outputs) emit_outputs(port.value);
  return std::move(linear);
}

LinearGraph linearize_body(const Node& loop) {
  const Graph& body = loop.attributes.graph("body");
  const auto carried = static_cast<size_t>(loop.attributes.integer("carried"));
  if (body.inputs.size() != loop.inputs.size() || body.outputs.size() != loop.outputs.size() + 1 ||
      carried > loop.outputs.size() || kFirstCarried + carried > loop.inputs.size()) {
    fail(ErrorCode::kInvalidModel, "{}: the body does not match the node's operands", node_label(loop));
  }
  Scheduler scheduler(body);
  schedule_invariants(body, kFirstCarried + carried, scheduler);
  const size_t invariants = scheduler.order.size();
  scheduler.add_rest();

  Linearizer linearizer(body);
  LinearGraph& linear = linearizer.linear;
  linear.carried = carried;
  std::vector<int> lasting(body.inputs.size() - kFirstCarried - carried);
  std::iota(lasting.begin(), lasting.end(), kFirstCarried + carried);
  for (size_t place = 0; place < scheduler.order.size(); ++place) {
    linearizer.emit_node(linearizer.top, body.nodes[scheduler.order[place]]);
    if (place >= invariants) continue;
    lasting.insert(lasting.end(), linear.code.back().outputs.begin(), linear.code.back().outputs.end());
    linear.repeat_from = linear.end();
  }
  linear.results = linearizer.emit_move(linearizer.results(linearizer.top));
  for (const int variable : lasting) {
    int& last_use = linear.variables[variable].last_use;
    if (last_use >= linear.repeat_from) last_use = Variable::kForEver;
  }
  for (const int result : linear.results) linear.variables[result].last_use = Variable::kForEver;
  linear.lasting = std::move(lasting);
  linear.lasting.insert(linear.lasting.end(), linear.results.begin(), linear.results.end());
  return std::move(linear);
}

}  // namespace npurt
