#include "runtime/file/upgrade.h"

#include <algorithm>

#include "formats/element.h"
#include "graph/infer.h"
#include "graph/op_def.h"
#include "graph/ops/quantized/quantized.h"
#include "graph/subgraphs.h"

namespace npurt {
namespace {

// These were QuantMatMul with int32 sums and QuantConv, with their operands in another order.
constexpr std::string_view kIntegerMatMul = "IntegerMatMul";
constexpr std::string_view kIntegerConv = "IntegerConv";

OpDef retired_product(std::string_view name, Attributes defaults) {
  return {.name = name, .min_inputs = 2, .max_inputs = 6, .defaults = std::move(defaults)};
}

void upgrade_integer_product(Node& node) {
  const bool is_conv = node.op->name == kIntegerConv;
  const quantized::IntegerOperands operands{.a = node.input(0),
                                            .b = node.input(1),
                                            .scale = node.input(3),
                                            .a_zero_point = node.input(4),
                                            .b_zero_point = node.input(5),
                                            .bias = node.input(2)};
  node.op = find_op(is_conv ? "QuantConv" : "QuantMatMul");
  node.inputs = operands.inputs();
  if (!is_conv) node.attributes = quantized::int32_accumulator();
  complete_node(node);
}

// Before they were ops, Quantize was stored as Cast(Round(x / scale) + zero point) and Dequantize as
// (Cast(bytes) - zero point) * scale, without the steps that change nothing. That arithmetic still runs as it
// is, but only the ops leave a kernel in one pass, so those of bytes with one scale are put back.
class SpelledQuantization {
 public:
  explicit SpelledQuantization(Graph& graph) : graph_(graph), typed_(graph), uses_(graph) {}

  bool restore() {
    ShapeEnv env(ShapeEnv::Mode::kProve);
    try {
      infer_graph(typed_, env);
    } catch (const Error& error) {
      // A branch that cannot run is an error only in a run that takes it.
      if (error.code() != ErrorCode::kInvalidArgument) throw;
      return false;
    }
    bool found = false;
    for (Node& node : graph_.nodes) found |= restore_quantize(node);
    if (!found) return false;
    for (Node& node : graph_.nodes) restore_dequantize(node);
    remove_dead_code(graph_);
    return true;
  }

 private:
  bool is_float32(ValueId id) const { return typed_.dtype(id) == DType::kF32; }
  bool is_bytes(ValueId id) const { return typed_.dtype(id) == DType::kI8 || typed_.dtype(id) == DType::kU8; }

  const Node* producer(ValueId id, std::string_view op) const {
    const int index = uses_.producer[id];
    return index >= 0 && typed_.nodes[index].op->name == op ? &typed_.nodes[index] : nullptr;
  }

  // Steps from `id` to its first operand, if it is an `op`.
  bool peel(ValueId& id, std::string_view op) const {
    const Node* node = producer(id, op);
    if (node != nullptr) id = node->inputs[0];
    return node != nullptr;
  }

  // The same where the second operand is a constant number that adds no axis, which it returns.
  ValueId peel_number(ValueId& id, std::string_view op) const {
    const Node* node = producer(id, op);
    if (node == nullptr) return kNoValue;
    const std::optional<Dims>& beside = typed_.values[node->inputs[0]].dims;
    const Value& number = typed_.values[node->inputs[1]];
    if (!number.constant || product(*number.dims) != 1 || number.dims->size() > (beside ? beside->size() : 0))
      return kNoValue;
    id = node->inputs[0];
    return node->inputs[1];
  }

  bool restore_quantize(Node& node) {
    ValueId x = node.outputs[0];
    if (!is_bytes(x) || !peel(x, "Cast") || !is_float32(x)) return false;
    const ValueId zero_point = peel_number(x, "Add");
    if (!peel(x, "Round")) return false;
    const ValueId scale = peel_number(x, "Div");
    replace(node, "Quantize", {x, scale, zero_point}, {{"to", node.attributes.integer("to")}});
    return true;
  }

  void restore_dequantize(Node& node) {
    ValueId values = node.outputs[0];
    const ValueId scale = peel_number(values, "Mul");
    const ValueId zero_point = peel_number(values, "Sub");
    if (is_float32(values) && peel(values, "Cast") && is_bytes(values))
      replace(node, "Dequantize", {values, scale, zero_point}, {});
  }

  void replace(Node& node, std::string_view op, std::vector<ValueId> inputs, Attributes attributes) {
    if (inputs[1] == kNoValue) {
      inputs[1] = static_cast<ValueId>(graph_.values.size());
      graph_.values.push_back(
          {"", std::make_shared<const StoredTensor>(as_stored(from_doubles(DType::kF32, {}, {1})))});
    }
    node = {find_op(op), node.name, std::move(inputs), node.outputs, std::move(attributes)};
    complete_node(node);
  }

  Graph& graph_;
  Graph typed_;  // As it was stored, and inferred.
  const Uses uses_;
};

}  // namespace

const OpDef* find_stored_op(std::string_view name) {
  if (name == kIntegerMatMul) {
    static const OpDef matmul = retired_product(kIntegerMatMul, {});
    return &matmul;
  }
  if (name == kIntegerConv) {
    static const OpDef conv = retired_product(kIntegerConv, find_op("QuantConv")->defaults);
    return &conv;
  }
  return find_op(name);
}

std::optional<Graph> upgrade(const Graph& stored) {
  std::optional<Graph> upgraded;
  for (size_t index = 0; index < stored.nodes.size(); ++index) {
    const auto editable = [&]() -> Node& {
      return (upgraded ? *upgraded : upgraded.emplace(stored)).nodes[index];
    };
    const Node& node = stored.nodes[index];
    if (node.op->name == kIntegerMatMul || node.op->name == kIntegerConv) upgrade_integer_product(editable());
    for (const auto& [name, subgraph] : subgraphs_of(node)) {
      if (std::optional<Graph> body = upgrade(*subgraph))
        editable().attributes.set(name, std::make_shared<const Graph>(std::move(*body)));
    }
  }
  if (std::ranges::any_of(stored.nodes, [](const Node& node) { return node.op->name == "Round"; })) {
    Graph graph = upgraded.value_or(stored);
    if (SpelledQuantization(graph).restore()) return graph;
  }
  return upgraded;
}

}  // namespace npurt
