// Lets a product or a Gather read quantized weights as they are, where the model dequantizes them all first.
#include "formats/element.h"
#include "fusion/rewrites/match.h"
#include "fusion/rewrites/quantized_forms.h"
#include "fusion/rewrites/rules.h"
#include "graph/half_precision.h"

namespace npurt::rewrites {
namespace {

// A QuantGather of every column in order, if `id` is that but for casts, and transposes as `transposed` says.
const Node* whole_table(const Rewriter& r, ValueId id, bool transposed) {
  if (r.rank(id) != 2 || !is_float(r.dtype(id)) || r.dtype(id) == DType::kF64) return nullptr;
  const DType result = r.dtype(id);
  const Node* node = r.producer(id);
  for (; node != nullptr && (is(*node, "Cast") || is(*node, "Transpose"));
       node = r.producer(node->inputs[0])) {
    // Only the rounding to the result's own dtype may be left out.
    if (const DType dtype = r.dtype(node->inputs[0]); dtype != result && dtype != DType::kF32) return nullptr;
    transposed ^= node->parameters.equals(Permutation{{1, 0}});
  }
  if (node == nullptr || !is(*node, "QuantGather") || transposed || !r.value(node->inputs[0]).constant)
    return nullptr;
  const std::vector<int64_t> columns = to_ints(to_plain(*r.value(node->inputs[0]).constant));
  for (int64_t i = 0; i < std::ssize(columns); ++i) {
    if (columns[i] != i) return nullptr;
  }
  return r.rank(node->inputs[1]) == 2 && r.dims(node->inputs[1])[1] == std::ssize(columns) ? node : nullptr;
}

ValueId cast_to(Rewriter& r, ValueId id, DType to) {
  return r.dtype(id) == to ? id : r.add("Cast", {id}, nominal_cast(to));
}

}  // namespace

bool read_scaled_weights(Rewriter& r, const Node& node) {
  const bool is_product = is(node, "MatMul");
  if (!is_product && !(is(node, "Gather") && node.parameters.equals(Axis{0}))) return false;
  const Node* table = whole_table(r, node.inputs[is_product ? 1 : 0], is_product);
  if (table == nullptr) return false;
  std::vector<ValueId> inputs = table->inputs;
  inputs[0] = is_product ? cast_to(r, node.inputs[0], DType::kF32) : node.inputs[1];
  Attributes attributes{{"group_sizes", table->attributes.integer("group_sizes")}};
  if (!is_product) attributes.set("non_negative", node.attributes.integer("non_negative"));
  const ValueId result = r.add(is_product ? "QuantMatMul" : "QuantGather", inputs, attributes);
  return r.replace(node, {cast_to(r, result, r.dtype(node.outputs[0]))});
}

// Bytes with a scale for each column, or one for all, times activations that are not quantized.
bool read_scaled_bytes(Rewriter& r, const Node& node) {
  if (!is(node, "MatMul")) return false;
  const Node* transpose = made_by(r, node.inputs[1], "Transpose");
  if (transpose != nullptr && !transpose->parameters.equals(Permutation{{1, 0}})) return false;
  const Dequantized w = as_dequantized(r, transpose != nullptr ? transpose->inputs[0] : node.inputs[1]);
  if (w.scale == kNoValue || !r.value(w.bytes).constant || r.rank(w.bytes) != 2) return false;
  const int axis = transpose != nullptr ? 0 : 1;
  if (!w.varies_only_along(axis) ||
      (w.zero_point != kNoValue && product(r.dims(w.zero_point)) != 1 && product(r.dims(w.scale)) == 1))
    return false;
  const auto as_list = [&](ValueId id) {
    return id == kNoValue ? id : r.add("Reshape", {id, r.integers({-1})});
  };
  const ValueId b = transpose != nullptr ? r.add_like(*transpose, {w.bytes})[0] : w.bytes;
  return r.replace(node,
                   {r.add("QuantMatMul", {node.inputs[0], b, as_list(w.scale), as_list(w.zero_point)})});
}

}  // namespace npurt::rewrites
