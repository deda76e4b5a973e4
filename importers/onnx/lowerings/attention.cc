// ONNX's Attention.
#include "importers/onnx/lowerings/along_axes.h"
#include "importers/onnx/lowerings/attention_parts.h"

namespace npurt::onnx {
namespace {

constexpr double kHidden = -std::numeric_limits<double>::infinity();

void add_given_mask(Lowering& node, AttentionParts& parts) {
  const ValueId given = node.input(3);
  if (node.dtype(given) == DType::kBool) {
    parts.hide_unless(given, kHidden);
  } else {
    parts.add_mask(node.cast(given, node.dtype(parts.q)));
  }
  // Since opset 24, the keys beyond the mask's end are hidden.
  if (node.opset() < 24 || node.known_rank(given) == 0 || same_size(node, given, -1, parts.k, 2)) return;
  const ValueId missing = node.add("Sub", {node.size_list(parts.k, 2), node.size_list(given, -1)});
  const ValueId pads = node.concat({node.list({0}), node.with_scalar("Max", missing, 0)});
  parts.mask = node.add("Pad", {parts.mask, pads, node.scalar_like(parts.q, kHidden), node.list({-1})});
}

// One key or value head for each query head.
ValueId share_heads(Lowering& node, ValueId x, ValueId q) {
  if (same_size(node, x, 1, q, 1)) return x;
  const ValueId heads = node.size(q, 1);
  return repeat_each(node, x, 1, node.add("Div", {heads, node.size(x, 1)}), heads);
}

// A hidden key stays hidden, though the cap would lift its score to -cap.
ValueId soft_cap(Lowering& node, ValueId scores, double cap) {
  const ValueId capped =
      node.with_scalar("Mul", node.add("Tanh", {node.with_scalar("Div", scores, cap)}), cap);
  return node.add("Where", {node.with_scalar("Equal", scores, kHidden), scores, capped});
}

// For a soft cap, a wider softmax or an output of scores, which the core op does not offer.
ValueId attend_in_steps(Lowering& node, AttentionParts& parts, std::optional<double> given_scale) {
  const DType dtype = node.dtype(parts.q);
  const double scale = parts.settle_scale(given_scale);
  if (node.flag("is_causal")) parts.hide_future();
  const ValueId keys = node.transpose(share_heads(node, node.widen(parts.k), parts.q), {0, 1, 3, 2});
  const ValueId products = node.with_scalar("Mul", node.add("MatMul", {node.widen(parts.q), keys}), scale);
  const ValueId masked =
      parts.mask == kNoValue ? products : node.add("Add", {products, node.widen(parts.mask)});
  const double cap = node.real("softcap", 0);
  const ValueId capped = cap > 0 ? soft_cap(node, masked, cap) : masked;
  const bool in_double = node.type("softmax_precision", dtype) == DType::kF64;
  const ValueId raw = node.add("Softmax", {in_double ? node.cast(capped, DType::kF64) : capped});
  const ValueId probabilities = node.add("Where", {node.add("IsNaN", {raw}), node.scalar_like(raw, 0), raw});

  const int64_t stage = node.integer("qk_matmul_output_mode", 0);
  node.require(stage >= 0 && stage <= 3, "qk_matmul_output_mode must be from 0 to 3, not {}", stage);
  node.set_output(3, node.cast(std::vector{products, masked, capped, probabilities}[stage], dtype));
  const ValueId values = share_heads(node, node.widen(parts.v), parts.q);
  return node.cast(node.add("MatMul", {node.cast(probabilities, node.dtype(values)), values}), dtype);
}

void lower_attention(Lowering& node) {
  const bool merged = has_merged_heads(node, "q_num_heads");
  const auto operand = [&](int input, std::string_view heads) {
    return merged ? split_heads(node, node.input(input), node.integer(heads)) : node.input(input);
  };
  AttentionParts parts{node, operand(0, "q_num_heads"), operand(1, "kv_num_heads"),
                       operand(2, "kv_num_heads")};
  if (node.has(4) || node.has(5)) parts.prepend_past(node.input(4), node.input(5));
  node.set_output(1, parts.k);
  node.set_output(2, parts.v);
  parts.v = node.cast(parts.v, node.dtype(parts.q));
  if (node.has(3)) add_given_mask(node, parts);
  if (node.has(6)) parts.hide_unless(parts.keys_before(node.input(6)), kHidden);

  const std::optional<double> scale =
      node.has_attribute("scale") ? std::optional(node.real("scale")) : std::nullopt;
  const bool is_plain = !node.wants(3) && node.real("softcap", 0) <= 0 &&
                        node.type("softmax_precision", DType::kF32) != DType::kF64;
  const ValueId y =
      is_plain ? parts.attend(scale, node.flag("is_causal"), true) : attend_in_steps(node, parts, scale);
  node.result(merged ? merge_heads(node, y) : y);
}

}  // namespace

std::vector<LoweringDef> attention_lowerings() {
  return {
      {"Attention",
       "is_causal kv_num_heads q_num_heads qk_matmul_output_mode scale softcap softmax_precision",
       lower_attention},
  };
}

}  // namespace npurt::onnx
