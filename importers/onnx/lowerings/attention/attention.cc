// ONNX's Attention.
#include "graph/compose/along_axes.h"
#include "importers/onnx/lowerings/attention/attention_parts.h"
#include "importers/onnx/lowerings/expectations.h"

namespace npurt::onnx {
namespace {

enum Input { kQuery, kKey, kValue, kMask, kPastKey, kPastValue, kLengths };

AttentionParts split_operands(Lowering& node, bool merged) {
  const auto operand = [&](Input input, std::string_view attribute) {
    const ValueId x = node.input(input);
    if (merged) return split_heads(node, x, node.integer(attribute));
    node.require(node.opset() < 25 || !node.has_attribute(attribute), "{} is only for operands of rank 3",
                 attribute);
    return expect_rank(node, x, "the queries, the keys and the values", 4);
  };
  AttentionParts parts{node, operand(kQuery, "q_num_heads"), operand(kKey, "kv_num_heads"),
                       operand(kValue, "kv_num_heads")};
  parts.check_operands();
  return parts;
}

void add_given_mask(Lowering& node, AttentionParts& parts) {
  const ValueId given = node.input(kMask);
  parts.add_mask(additive_mask(node, given, node.dtype(parts.q)));
  // Since opset 24, the keys beyond the mask's end are hidden.
  if (node.opset() >= 24 && node.known_rank(given) != 0 && !same_size(node, given, -1, parts.k, 2)) {
    const ValueId missing = node.add("Sub", {node.size_list(parts.k, 2), node.size_list(given, -1)});
    const ValueId pads = node.concat({node.list({0}), node.with_scalar("Max", missing, 0)});
    parts.mask = node.add("Pad", {parts.mask, pads, node.scalar_like(parts.q, kHidden), node.list({-1})});
  }
  parts.q = expect_broadcast(node, parts.q, "attn_mask", parts.mask,
                             {node.shape(parts.q, 0, 3), node.size_list(parts.k, 2)});
}

// Hides the padding of a cache that is kept outside the op. Returns the queries' positions as
// [B, 1, queries, 1]: each item's last query belongs to its last key that is no padding.
ValueId hide_padding(Lowering& node, AttentionParts& parts) {
  node.require(parts.past_keys == kNoValue, "nonpad_kv_seqlen cannot be combined with past_key");
  parts.q =
      expect_shape(node, parts.q, "nonpad_kv_seqlen", node.input(kLengths), {node.size_list(parts.q, 0)});
  const ValueId lengths = expect_up_to(node, node.input(kLengths), shared_size(node, parts.k, 2));
  parts.hide_unless(parts.keys_before(lengths));
  parts.mask_selects = true;  // The padding may never have been written.
  const ValueId offsets = node.add("Sub", {lengths, node.size(parts.q, 2)});
  return node.add("Add", {node.unsqueeze(offsets, {1, 2, 3}), parts.query_positions()});
}

void hide_outside_window(Lowering& node, AttentionParts& parts, ValueId positions) {
  const auto bound = [&](std::string_view attribute, std::string_view op, std::string_view comparison) {
    const int64_t size = node.integer(attribute, -1);
    node.require(size >= -1, "{} must be -1 or more, not {}", attribute, size);
    if (size < 0 || size > Dim::kMaxSymbol) return;
    parts.hide_unless(parts.keys_that_are(comparison, node.add(op, {positions, node.index(size)})));
  };
  bound("left_window_size", "Sub", "GreaterOrEqual");
  bound("right_window_size", "Add", "LessOrEqual");
}

ValueId attend(Lowering& node, AttentionParts& parts) {
  const AttentionParts::Extras extras{
      .soft_cap = node.real("softcap", 0),
      .softmax_in_double = node.type("softmax_precision", DType::kF32) == DType::kF64};
  const bool in_steps = node.wants(3) || extras.soft_cap > 0 || extras.softmax_in_double;
  const bool causal = node.flag("is_causal");
  const int64_t stage = node.integer("qk_matmul_output_mode", 0);
  node.require(stage >= 0 && stage <= 3, "qk_matmul_output_mode must be from 0 to 3, not {}", stage);

  const ValueId positions = node.has(kLengths) ? hide_padding(node, parts) : parts.query_positions();
  hide_outside_window(node, parts, positions);
  if (causal && (in_steps || node.has(kLengths))) {
    parts.hide_unless(parts.keys_that_are("LessOrEqual", positions));
    // The mask now hides all that must be hidden; aligned to the last key, a kernel may skip some of it.
    parts.ends_together = true;
  }
  const std::optional<double> scale =
      node.has_attribute("scale") ? std::optional(node.real("scale")) : std::nullopt;
  if (!in_steps) return parts.attend(scale, causal, true);
  const auto [scaled, capped, masked, probabilities, result] = parts.attend_in_steps(scale, extras);
  node.set_output(3,
                  node.cast(std::vector{scaled, capped, masked, probabilities}[stage], node.dtype(parts.q)));
  return result;
}

void lower_attention(Lowering& node) {
  const bool merged = has_merged_heads(node, "q_num_heads");
  AttentionParts parts = split_operands(node, merged);
  if (node.has(kPastKey) || node.has(kPastValue))
    parts.prepend_past(node.input(kPastKey), node.input(kPastValue));
  node.set_output(1, parts.k);
  node.set_output(2, parts.v);
  parts.v = node.cast(parts.v, node.dtype(parts.q));
  if (node.has(kMask)) add_given_mask(node, parts);
  const ValueId y = attend(node, parts);
  node.result(merged ? merge_heads(node, y) : y);
}

}  // namespace

std::vector<LoweringDef> attention_lowerings() {
  return {
      {"Attention",
       "is_causal kv_num_heads left_window_size q_num_heads qk_matmul_output_mode right_window_size scale "
       "softcap softmax_precision",
       lower_attention, "Keys beyond `nonpad_kv_seqlen` may hold anything; the values there must be finite."},
  };
}

}  // namespace npurt::onnx
