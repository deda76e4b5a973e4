#include "fusion/rewrites/rewriter.h"

#include <algorithm>
#include <utility>

#include "formats/element.h"
#include "fusion/rewrites/empty_axes.h"
#include "graph/infer.h"

namespace npurt::rewrites {
namespace {

int reads_elements(const Node& node) { return node.op->role(0) == InputRole::kSizes ? 0 : 1; }

}  // namespace

bool apply_first(std::span<const Rule> rules, Rewriter& r, const Node& node) {
  return std::any_of(rules.begin(), rules.end(), [&](Rule rule) { return rule(r, node); });
}

Rewriter::Rewriter(Graph& graph, std::span<const Rule> simplifications, FoldingBudget budget)
    : graph_(graph), simplifications_(simplifications), budget_(std::move(budget)) {
  // Nodes are inferred as they are visited.
  std::vector<Node> nodes = std::exchange(graph_.nodes, {});
  infer_graph(graph_, env_);
  graph_.nodes = std::move(nodes);
}

void Rewriter::sweep(FunctionRef<bool(Rewriter&, const Node&)> rule) {
  count_references();
  for (ValueId id = 0; id < std::ssize(graph_.values); ++id) {
    if (value(id).constant) redirect(id, known_.first_constant(graph_, id));
  }
  for (Node& node : std::exchange(graph_.nodes, {})) {
    origin_ = node.name;
    for (ValueId& input : node.inputs) input = current(input);
    if (is_unused(node)) {
      remove(node);
    } else if (const Node* kept = append(std::move(node))) {
      rule(*this, *kept);
    }
    collect_garbage();
  }

  for (Node& node : std::exchange(nodes_, {})) {
    if (node.op != nullptr) graph_.nodes.push_back(std::move(node));
  }
  for (Port& port : graph_.outputs) port.value = current(port.value);
  known_ = {};
  dropped_.clear();
  remove_dead_code(graph_);
  // That renumbered the values, and rules may ask for readers between sweeps.
  count_references();
}

void Rewriter::count_references() {
  states_.assign(graph_.values.size(), {});
  for (const Node& node : graph_.nodes) {
    for (const ValueId input : node.inputs) retain(node, input);
  }
  for (const Port& port : graph_.outputs) {
    ++states_[port.value].references;
    ++states_[port.value].readers;
  }
}

const Node* Rewriter::append(Node node) {
  Node& placed = nodes_.emplace_back(std::move(node));
  for (const ValueId output : placed.outputs) states_[output].producer = &placed;
  if (const Node* twin = known_.find_equal(placed)) {
    replace(placed, twin->outputs);
    return nullptr;
  }
  infer_node(graph_, placed, env_);
  zeros_.resize(env_.hints().size());
  allow_for_empty_axes(graph_, placed, env_, zeros_);
  if (apply_first(simplifications_, *this, placed)) return nullptr;
  known_.remember(placed);
  return &placed;
}

ValueId Rewriter::new_value(Value value) {
  graph_.values.push_back(std::move(value));
  states_.emplace_back();
  return static_cast<ValueId>(states_.size()) - 1;
}

ValueId Rewriter::constant(std::shared_ptr<const StoredTensor> stored, std::string name) {
  Value made{std::move(name), std::move(stored)};
  infer_constant(made);
  return hold(known_.first_constant(graph_, hold(new_value(std::move(made)))));
}

ValueId Rewriter::constant(const Tensor& tensor, std::string name) {
  return constant(std::make_shared<const StoredTensor>(as_stored(tensor)), std::move(name));
}

ValueId Rewriter::scalar(DType dtype, double number) { return constant(from_doubles(dtype, {}, {number})); }

ValueId Rewriter::integers(const std::vector<int64_t>& numbers) {
  return constant(from_ints(DType::kI64, {std::ssize(numbers)}, numbers));
}

ValueId Rewriter::add(std::string_view op, std::vector<ValueId> inputs, Attributes attributes) {
  const Node model{find_op(op), origin_, {}, {kNoValue}, std::move(attributes), {}};
  if (model.op == nullptr) fail(ErrorCode::kInternal, "a rewrite needs the op '{}', which is missing", op);
  return add_like(model, std::move(inputs))[0];
}

std::vector<ValueId> Rewriter::add_like(const Node& model, std::vector<ValueId> inputs) {
  Node node{model.op, model.name, std::move(inputs), model.outputs, model.attributes, {}};
  for (ValueId& output : node.outputs) output = new_value({});
  complete_node(node);
  for (const ValueId input : node.inputs) retain(node, input);
  std::vector<ValueId> results = node.outputs;
  append(std::move(node));
  for (ValueId& result : results) result = hold(current(result));
  return results;
}

bool Rewriter::replace(const Node& node, std::vector<ValueId> results) {
  for (size_t i = 0; i < results.size(); ++i) redirect(node.outputs[i], results[i]);
  return true;
}

void Rewriter::set_operand(const Node& node, size_t index, ValueId operand) {
  std::vector<ValueId>& inputs = states_[node.outputs[0]].producer->inputs;
  if (inputs.size() <= index) inputs.resize(index + 1, kNoValue);
  retain(node, operand);
  drop(node, std::exchange(inputs[index], operand));
}

ValueId Rewriter::current(ValueId id) const {
  while (id != kNoValue && states_[id].replacement != kNoValue) id = states_[id].replacement;
  return id;
}

void Rewriter::redirect(ValueId from, ValueId to) {
  if (from == to) return;
  if (value(to).name.empty()) set_name(to, value(from).name);
  states_[to].references += std::exchange(states_[from].references, 0);
  states_[to].readers += std::exchange(states_[from].readers, 0);
  states_[from].replacement = to;
  dropped_.push_back(from);
}

void Rewriter::retain(const Node& reader, ValueId operand) {
  if (operand == kNoValue) return;
  ++states_[operand].references;
  states_[operand].readers += reads_elements(reader);
}

void Rewriter::drop(const Node& reader, ValueId operand) {
  if (operand == kNoValue) return;
  --states_[operand].references;
  states_[operand].readers -= reads_elements(reader);
  dropped_.push_back(operand);
}

ValueId Rewriter::hold(ValueId id) {
  ++states_[id].references;
  return held_.emplace_back(id);
}

void Rewriter::collect_garbage() {
  for (const ValueId id : std::exchange(held_, {})) {
    --states_[id].references;
    dropped_.push_back(id);
  }
  while (!dropped_.empty()) {
    const ValueId id = dropped_.back();
    dropped_.pop_back();
    if (states_[id].references > 0) continue;
    graph_.values[id].constant.reset();
    Node* node = states_[id].producer;
    if (node != nullptr && node->op != nullptr && is_unused(*node)) remove(*node);
  }
}

bool Rewriter::is_unused(const Node& node) const {
  return std::all_of(node.outputs.begin(), node.outputs.end(),
                     [&](ValueId output) { return states_[output].references == 0; });
}

void Rewriter::remove(Node& node) {
  for (const ValueId input : node.inputs) drop(node, input);
  node = {};
}

}  // namespace npurt::rewrites
