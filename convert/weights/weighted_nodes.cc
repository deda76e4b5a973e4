#include "convert/weights/weighted_nodes.h"

#include <algorithm>

#include "formats/copy/transposed.h"
#include "graph/compose/kv_cache.h"
#include "graph/half_precision.h"
#include "graph/op_def.h"
#include "graph/ops/quantized/quantized.h"

namespace npurt {
namespace {

// With fewer rows or columns, padding and scales take up most of what a table would save.
constexpr int64_t kLeastTableSize = 32;

bool is_among(const Node& node, std::initializer_list<std::string_view> ops) {
  return std::ranges::find(ops, node.op->name) != ops.end();
}

// The float constant at an input. A graph that was not rewritten may have transposes in between.
std::optional<WeightedNode> constant_at(const Graph& graph, const Uses& uses, ValueId id) {
  bool is_transposed = false;
  for (; uses.producer[id] >= 0; id = graph.nodes[uses.producer[id]].inputs[0]) {
    const Node& producer = graph.nodes[uses.producer[id]];
    if (producer.op->kind != OpKind::kTranspose) return std::nullopt;
    is_transposed ^= producer.attributes.integers("perm") != Shape{0, 1};
  }
  const Value& value = graph.values[id];
  if (!value.constant || !is_float(value.constant->desc.dtype) || memory_size(value.constant->desc) == 0)
    return std::nullopt;
  return WeightedNode{value.name, {value.constant, is_transposed}};
}

std::string matrix_obstacle(const StorageDesc& desc) {
  if (desc.base_sizes.size() != 2) return "its weights are not one matrix";
  if (desc.dtype != DType::kF32 && dtype_bits(desc.dtype) != 16)
    return fmt::format("its weights are {}", dtype_name(desc.dtype));
  return {};
}

// As the sines and cosines of a rotary embedding do, which bear far less error than an embedding.
bool scales_activations(const Graph& graph, const Uses& uses, ValueId gathered) {
  std::vector<ValueId> open{gathered};
  std::vector<bool> seen(graph.nodes.size());
  while (!open.empty()) {
    const ValueId value = open.back();
    open.pop_back();
    for (const int index : uses.consumers[value]) {
      if (seen[index]) continue;
      seen[index] = true;
      const Node& node = graph.nodes[index];
      const auto varies = [&](ValueId input) { return !graph.values[input].constant; };
      if (node.op->name == "Rotary" && node.inputs[0] != value) return true;
      if (node.op->name == "Mul" && node.inputs[0] != node.inputs[1] &&
          std::ranges::all_of(node.inputs, varies))
        return true;
      if (node.op->kind == OpKind::kReshape ||
          is_among(node, {"Cast", "Concat", "Expand", "Slice", "Tile", "Transpose"}))
        open.push_back(node.outputs[0]);
    }
  }
  return false;
}

std::string table_obstacle(const Graph& graph, const Uses& uses, const Node& node,
                           const WeightMatrix& table) {
  if (const int64_t axis = node.attributes.integer("axis"); axis != 0 && axis != -2)
    return "it gathers columns, not rows";
  if (std::min(table.depth(), table.columns()) < kLeastTableSize) return "the table is too small to gain";
  if (scales_activations(graph, uses, node.outputs[0])) return "its rows multiply activations";
  const auto needs_floats = [&](int reader) {
    return !is_among(graph.nodes[reader], {"Gather", "MatMul", "Shape", "Transpose"});
  };
  if (uses.is_output[node.inputs[0]] || std::ranges::any_of(uses.consumers[node.inputs[0]], needs_floats))
    return "other nodes need the table in float";
  return {};
}

// As a checkpoint's weights are held, in 16 bits or tied to a table. Those that a conversion has narrowed
// state their group sizes, and stay as they are.
bool reads_unscaled_weights(const Node& node) {
  const auto is_absent = [](ValueId input) { return input == kNoValue; };
  return is_among(node, {"QuantGather", "QuantMatMul"}) && node.attributes.integer("group_sizes") == 0 &&
         std::ranges::all_of(std::span(node.inputs).subspan(quantized::kBScale), is_absent) &&
         (node.op->selects_weights || node.attributes.text("activations") == "none");
}

}  // namespace

Tensor WeightMatrix::elements() const {
  Tensor plain = to_plain(*stored);
  if (is_transposed) plain = transposed(plain);
  return plain.dtype == DType::kF32 ? plain : to_float32(as_stored(plain));
}

std::optional<WeightedNode> weights_of(const Graph& graph, const Uses& uses, const Node& node) {
  const auto kept = [&](size_t input, std::string_view obstacle) {
    std::optional<WeightedNode> found = constant_at(graph, uses, node.inputs[input]);
    if (found) found->obstacle = obstacle;
    return found;
  };
  const OpDef& op = *node.op;
  if (op.kind == OpKind::kConv) return kept(1, "convolutions take int8 only, with --calibrate");
  if (reads_unscaled_weights(node)) {
    std::optional<WeightedNode> found = constant_at(graph, uses, node.inputs[quantized::kB]);
    if (!found || !matrix_obstacle(found->matrix.stored->desc).empty()) return std::nullopt;
    found->is_table = op.selects_weights;
    found->gives_float32 = true;
    return found;
  }
  const bool is_table = op.kind == OpKind::kGather;
  if (!is_table && op.kind != OpKind::kMatMul) {
    if (op.first_weight() < 0 || op.element_use == ElementUse::kStored) return std::nullopt;
    return kept(op.first_weight(), "the op has no kernel for narrow weights");
  }

  std::optional<WeightedNode> found = constant_at(graph, uses, node.inputs[is_table ? 0 : 1]);
  if (!found) return is_table ? std::nullopt : kept(0, "its weights are the left operand");
  found->is_table = is_table;
  found->matrix.is_transposed ^= is_table;
  found->obstacle = matrix_obstacle(found->matrix.stored->desc);
  if (found->weight_name == compose::kCacheRotationName) found->obstacle = "it is the int8 cache's rotation";
  if (is_table && found->obstacle.empty()) found->obstacle = table_obstacle(graph, uses, node, found->matrix);
  return found;
}

bool is_attention(const Graph& graph, const Uses& uses, const Node& node) {
  return node.op->kind == OpKind::kAttention ||
         (node.op->kind == OpKind::kMatMul && !weights_of(graph, uses, node));
}

}  // namespace npurt
