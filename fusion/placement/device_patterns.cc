#include "fusion/placement/device_patterns.h"

#include <algorithm>
#include <utility>

#include "fusion/internal_ops.h"
#include "fusion/placement/half_products.h"
#include "graph/ops/quantized/quantized.h"

namespace npurt {
namespace {

class PatternFuser {
 public:
  explicit PatternFuser(Planning& planning)
      : planning_(planning),
        graph_(planning.plan.graph),
        uses_(graph_),
        nodes_(std::exchange(graph_.nodes, {})) {}

  void run() {
    for (const Node& node : nodes_) {
      if (node.op == nullptr) continue;
      const bool is_fused = node.op == &kAppendOp ? fuse_append(node) : fuse_product(node);
      if (!is_fused) graph_.nodes.push_back(node);
    }
  }

 private:
  const Node* made_by(ValueId value, std::string_view op) const {
    const int index = uses_.producer[value];
    return index >= 0 && nodes_[index].op != nullptr && nodes_[index].op->name == op ? &nodes_[index]
                                                                                     : nullptr;
  }

  Node* only_reader(ValueId value) {
    const std::vector<int>& readers = uses_.consumers[value];
    return readers.size() == 1 && !uses_.is_output[value] ? &nodes_[readers[0]] : nullptr;
  }

  bool is_constant(ValueId value) const {
    const Node* cast = made_by(value, "Cast");
    return graph_.values[cast != nullptr ? cast->inputs[0] : value].constant != nullptr;
  }

  ValueId add(const Node& origin, Node node, Dims dims) {
    const Value& source = graph_.values[node.inputs[0]];
    node.name = origin.name;
    node.outputs = {
        planning_.add_value({.name = source.name, .dtype = source.dtype, .dims = std::move(dims)})};
    return graph_.nodes.emplace_back(std::move(node)).outputs[0];
  }

  bool try_add(const Node& node) {
    const std::optional<KernelTraits> traits = planning_.target.kernel_for(graph_, node);
    if (traits && traits->on_device) graph_.nodes.push_back(node);
    return traits && traits->on_device;
  }

  // a = RmsNorm(x) * factors * factors..., where any part may be missing.
  void take_prologue(Node& linear) {
    ValueId rows = linear.inputs[0];
    const Dims dims = graph_.dims(rows);
    ValueId factors = kNoValue;
    const auto is_factors = [&](ValueId value) {
      return is_constant(value) && graph_.dims(value) == Dims{dims.back()};
    };
    while (const Node* mul = made_by(rows, "Mul")) {
      const int side = is_factors(mul->inputs[1]) ? 1 : 0;
      const ValueId more = mul->inputs[side];
      if (!is_factors(more) || graph_.dims(mul->inputs[1 - side]) != dims) break;
      factors = factors == kNoValue ? more : add(linear, {mul->op, {}, {more, factors}}, {dims.back()});
      rows = mul->inputs[1 - side];
    }
    const Node* norm = made_by(rows, "RmsNorm");
    if (norm != nullptr && norm->parameters.as<ReducedAxes>().axes.size() == 1) {
      linear.attributes.set("epsilon", norm->attributes.real("epsilon"));
      rows = norm->inputs[0];
    }
    linear.inputs[0] = rows;
    linear.inputs[kRowFactorsInput] = factors;
  }

  // Which half of the columns a node takes, or -1.
  int half_taken(const Node& slice) const {
    if (slice.op->kind != OpKind::kSlice) return -1;
    Dims dims = graph_.dims(slice.outputs[0]);
    const Dim half = std::exchange(dims.back(), dims.back() * 2);
    Slicing slicing = Slicing::whole(dims.size());
    if (dims != graph_.dims(slice.inputs[0])) return -1;
    if (slice.parameters.equals(slicing)) return 0;
    slicing.starts.back() = half;
    return slice.parameters.equals(slicing) ? 1 : -1;
  }

  // activation(one half of the result) * the other half. Returns the nodes that it stands for.
  std::vector<Node*> take_gate(Node& linear) {
    const std::vector<int>& readers = uses_.consumers[linear.outputs[0]];
    if (readers.size() != 2 || uses_.is_output[linear.outputs[0]]) return {};
    for (const int side : {0, 1}) {
      Node* gate = &nodes_[readers[side]];
      Node* up = &nodes_[readers[1 - side]];
      const int half = half_taken(*gate);
      if (half < 0 || half_taken(*up) != 1 - half) return {};
      Node* activation = only_reader(gate->outputs[0]);
      Node* mul = only_reader(up->outputs[0]);
      if (activation == nullptr || mul == nullptr || mul->op->name != "Mul" ||
          only_reader(activation->outputs[0]) != mul ||
          std::ranges::count(kGateActivations, activation->op->name) == 0)
        continue;
      linear.attributes.set("gate", std::string(activation->op->name));
      linear.attributes.set("gate_half", int64_t{half});
      linear.outputs = mul->outputs;
      return {gate, up, activation, mul};
    }
    return {};
  }

  bool fuse_product(const Node& product) {
    const bool is_quantized = product.op->name == "QuantMatMul" && !quantized::has_int32_sums(product);
    // A half model's products have their own care for float16's range.
    const bool is_plain = product.op->kind == OpKind::kMatMul && is_constant(product.inputs[1]) &&
                          graph_.dims(product.inputs[1]).size() == 2 &&
                          (!is_half_product(product) || planning_.target.storage_dtype() != DType::kF32);
    if ((!is_quantized && !is_plain) || graph_.dtype(product.inputs[0]) != DType::kF32 ||
        npurt::product(graph_.dims(product.inputs[0])) == 0 ||
        npurt::product(graph_.dims(product.outputs[0])) == 0)
      return false;
    Node linear = product;
    linear.op = &kLinearOp;
    linear.inputs.resize(kRowFactorsInput + 1, kNoValue);
    if (!planning_.options.fusion) return is_quantized && try_add(linear);
    take_prologue(linear);
    const std::vector<Node*> gate = take_gate(linear);
    if ((is_plain && gate.empty() && linear.attributes.find("epsilon") == nullptr) || !try_add(linear))
      return false;
    for (Node* node : gate) node->op = nullptr;
    return true;
  }

  // entries = Transpose(Cast(Rotary(x, cos, sin))), where the Cast or the Rotary may be missing.
  bool fuse_append(Node append) {
    const Node* view = made_by(append.inputs[1], "Transpose");
    if (view == nullptr || !planning_.options.fusion) return false;
    ValueId entries = view->inputs[0];
    const Dims dims = graph_.dims(entries);
    const Node* cast = made_by(entries, "Cast");
    if (cast != nullptr && is_float(graph_.dtype(entries)) && graph_.dtype(cast->inputs[0]) == DType::kF32)
      entries = cast->inputs[0];
    const Shape& order = view->parameters.as<Permutation>().order;
    const auto stored = [&](ValueId value) {
      Dims moved;
      for (const int64_t axis : order) moved.push_back(graph_.dims(value)[axis]);
      return add(append, {view->op, {}, {value}, {}, view->attributes, view->parameters}, std::move(moved));
    };
    const auto has_rank = [&](ValueId value) { return graph_.dims(value).size() == dims.size(); };
    const Node* rotary = made_by(entries, "Rotary");
    if (rotary != nullptr && order.back() + 1 == std::ssize(order) &&
        graph_.dims(rotary->inputs[0]) == dims && std::ranges::all_of(rotary->inputs, has_rank)) {
      append.inputs.insert(append.inputs.end(), {stored(rotary->inputs[1]), stored(rotary->inputs[2])});
      append.attributes = rotary->attributes;
      entries = rotary->inputs[0];
    }
    append.inputs[1] = stored(entries);
    return try_add(append);
  }

  Planning& planning_;
  Graph& graph_;
  const Uses uses_;
  std::vector<Node> nodes_;  // Those that a gate has taken have no op.
};

}  // namespace

void fuse_device_patterns(Planning& planning) { PatternFuser(planning).run(); }

}  // namespace npurt
