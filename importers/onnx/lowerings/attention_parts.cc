#include "importers/onnx/lowerings/attention_parts.h"

#include <cmath>

#include "base/checked.h"
#include "importers/onnx/lowerings/along_axes.h"

namespace npurt::onnx {

bool has_merged_heads(Lowering& node, std::string_view heads_attribute) {
  const int rank = node.known_rank(node.input(0)).value_or(node.integer(heads_attribute, 0) > 0 ? 3 : 4);
  node.require(rank == 3 || rank == 4, "input 0 must have rank 3 or 4, not {}", rank);
  return rank == 3;
}

ValueId split_hidden(Lowering& node, ValueId x, int64_t heads) {
  node.require(heads > 0, "the number of heads must be positive");
  node.require(node.known_rank(x).value_or(3) == 3, "an operand whose heads are merged must have rank 3");
  const std::optional<int64_t> hidden = node.known_size(x, 2);
  return node.reshape_to(x, {0, 0, heads, hidden ? *hidden / heads : -1});
}

ValueId split_heads(Lowering& node, ValueId x, int64_t heads) {
  return node.transpose(split_hidden(node, x, heads), {0, 2, 1, 3});
}

ValueId merge_heads(Lowering& node, ValueId x) {
  const std::optional<int64_t> heads = node.known_size(x, 1);
  const std::optional<int64_t> size = node.known_size(x, 3);
  return node.reshape_to(node.transpose(x, {0, 2, 1, 3}),
                         {0, 0, heads && size ? checked_mul(*heads, *size) : -1});
}

ValueId shared_size(Lowering& node, ValueId x, int64_t axis) {
  for (const Port& input : node.builder().graph().inputs) {
    for (int other = 0; other < node.known_rank(input.value).value_or(0); ++other) {
      if (same_size(node, x, axis, input.value, other)) return node.size(input.value, other);
    }
  }
  return node.size(x, axis);
}

void AttentionParts::prepend_past(ValueId keys, ValueId values) {
  past_keys = keys;
  ends_together = same_size(node, q, 2, k, 2);
  k = node.concat({keys, k}, 2);
  v = node.concat({values, v}, 2);
}

void AttentionParts::add_mask(ValueId addend) {
  mask = mask == kNoValue ? addend : node.add("Add", {mask, addend});
}

void AttentionParts::hide_unless(ValueId visible, double penalty) {
  add_mask(node.add("Where", {visible, node.scalar_like(q, 0), node.scalar_like(q, penalty)}));
}

ValueId AttentionParts::keys_before(ValueId ends) const {
  return node.add("Less",
                  {node.iota(node.size(k, 2)), node.unsqueeze(node.cast(ends, DType::kI64), {1, 2, 3})});
}

void AttentionParts::hide_future() {
  ValueId last_seen = node.unsqueeze(node.iota(node.size(q, 2)), {1});
  if (past_keys != kNoValue) last_seen = node.add("Add", {last_seen, node.size(past_keys, 2)});
  hide_unless(node.add("LessOrEqual", {node.iota(node.size(k, 2)), last_seen}),
              -std::numeric_limits<double>::infinity());
}

double AttentionParts::settle_scale(std::optional<double> given) {
  if (given) return *given;
  if (const std::optional<int64_t> size = node.known_size(q, 3))
    return 1 / std::sqrt(static_cast<double>(*size));
  const ValueId root = node.add("Sqrt", {node.cast(node.size(q, 3), DType::kF64)});
  q = node.add("Div", {q, node.cast(root, node.dtype(q))});
  return 1;
}

ValueId AttentionParts::attend(std::optional<double> scale, bool causal, bool zero_empty_rows) {
  Attributes attributes{{"scale", settle_scale(scale)}, {"zero_empty_rows", int64_t{zero_empty_rows}}};
  const std::optional<int64_t> past = past_keys == kNoValue ? 0 : node.known_size(past_keys, 2);
  if (causal && ends_together) {
    attributes.set("causal", int64_t{1});
    attributes.set("causal_from_end", int64_t{1});
  } else if (causal && past) {
    attributes.set("causal", int64_t{1});
    attributes.set("causal_offset", *past);
  } else if (causal) {
    hide_future();
  }
  return node.add("Attention", {q, k, v, mask}, std::move(attributes));
}

}  // namespace npurt::onnx
