// ONNX Runtime's Attention and MultiHeadAttention.
#include <algorithm>
#include <array>
#include <utility>

#include "base/checked.h"
#include "importers/onnx/lowerings/attention_parts.h"

namespace npurt::onnx {
namespace {

// A vector holds each item's number of keys, and may go on with each item's first key.
ValueId visible_range(Lowering& node, const AttentionParts& parts, ValueId bounds) {
  const ValueId batch = node.size_list(parts.q, 0);
  const ValueId missing = node.add("Sub", {node.with_scalar("Mul", batch, 2), node.shape(bounds)});
  const ValueId full = node.concat({bounds, node.add("Expand", {node.scalar_like(bounds, 0), missing})});
  const ValueId starts = node.slice_between(full, 0, batch, node.list({kToEnd}));
  return node.add(
      "And", {parts.keys_before(node.first(bounds, 0, batch)), node.add("Not", {parts.keys_before(starts)})});
}

void add_padding_mask(Lowering& node, AttentionParts& parts, ValueId mask) {
  const int rank = node.rank(mask);
  if (rank < 1 || rank > 3)
    node.refuse("the mask has rank {}; give it as [batch], [batch, keys] or [batch, queries, keys]", rank);
  const ValueId visible =
      rank == 1 ? visible_range(node, parts, mask)
                : node.unsqueeze(node.with_scalar("Greater", mask, 0), rank == 2 ? Shape{1, 2} : Shape{1});
  parts.hide_unless(visible, node.real("mask_filter_value", -10000));
}

void finish(Lowering& node, AttentionParts& parts, int mask_input, int bias_input) {
  if (node.has(mask_input)) add_padding_mask(node, parts, node.input(mask_input));
  if (node.has(bias_input)) parts.add_mask(node.input(bias_input));
  const double scale = node.real("scale", 0);
  node.result(merge_heads(node, parts.attend(scale == 0 ? std::nullopt : std::optional(scale),
                                             node.flag("unidirectional"), false)));
}

void lower_attention(Lowering& node) {
  if (node.flag("do_rotary") || node.flag("past_present_share_buffer")) {
    node.refuse(
        "do_rotary and past_present_share_buffer are not supported; use the model as it was before "
        "optimisation");
  }
  ValueId projected = node.add("MatMul", {node.input(0), node.input(1)});
  if (node.has(2)) projected = node.add("Add", {projected, node.input(2)});
  const Shape widths = node.has_attribute("qkv_hidden_sizes")
                           ? node.integers("qkv_hidden_sizes")
                           : Shape(3, node.fixed_size(node.input(1), 1) / 3);
  node.require(widths.size() == 3 && std::ranges::min(widths) > 0,
               "qkv_hidden_sizes needs three positive numbers");
  std::array<ValueId, 3> qkv{};
  int64_t start = 0;
  for (size_t i = 0; i < qkv.size(); ++i) {
    const int64_t end = checked_add(start, widths[i]);
    qkv[i] = split_heads(node, node.slice(projected, -1, std::exchange(start, end), end),
                         node.integer("num_heads"));
  }
  node.require(node.known_size(projected, -1).value_or(start) == start, "the weight does not have {} columns",
               start);

  AttentionParts parts{node, qkv[0], qkv[1], qkv[2]};
  if (node.has(4)) {
    parts.prepend_past(node.add("Gather", {node.input(4), node.index(0)}),
                       node.add("Gather", {node.input(4), node.index(1)}));
  }
  if (node.wants(1))
    node.set_output(1, node.concat({node.unsqueeze(parts.k, {0}), node.unsqueeze(parts.v, {0})}));
  finish(node, parts, 3, 5);
}

// The query, key or value (`index` 0, 1 or 2), as [B, S, heads D] or already as [B, heads, S, D].
ValueId unpack(Lowering& node, int index) {
  for (int packed = 0; packed <= std::min(index, 1); ++packed) {
    const ValueId operand = node.input(packed);
    if (node.known_rank(operand) != 5) continue;
    return node.reshape_to(node.add("Gather", {operand, node.index(index - packed)}, {{"axis", int64_t{3}}}),
                           {0, 0, -1});
  }
  return node.input(index);
}

void lower_multi_head_attention(Lowering& node) {
  if (node.has(8) || node.has(9) || node.wants(3)) {
    node.refuse(
        "a shared cache buffer and the qk output are not supported; use the model as it was before "
        "optimisation");
  }
  std::array<ValueId, 3> qkv{};
  ValueId start = node.list({0});
  for (int i = 0; i < 3; ++i) {
    qkv[i] = unpack(node, i);
    // Keys and values that come split into heads have had their bias.
    if (node.known_rank(qkv[i]) == 4) continue;
    if (node.has(3)) {
      const ValueId end = node.add("Add", {start, node.size_list(qkv[i], 2)});
      qkv[i] =
          node.add("Add", {qkv[i], node.slice_between(node.input(3), 0, std::exchange(start, end), end)});
    }
    qkv[i] = split_heads(node, qkv[i], node.integer("num_heads"));
  }
  AttentionParts parts{node, qkv[0], qkv[1], qkv[2]};
  if (node.has(6) || node.has(7)) parts.prepend_past(node.input(6), node.input(7));
  node.set_output(1, parts.k);
  node.set_output(2, parts.v);
  finish(node, parts, 4, 5);
}

}  // namespace

std::vector<LoweringDef> microsoft_attention_lowerings() {
  return {
      {"Attention",
       "do_rotary mask_filter_value num_heads past_present_share_buffer qkv_hidden_sizes "
       "rotary_embedding_dim scale unidirectional",
       lower_attention, "No do_rotary, shared cache buffer or mask of rank 4.", kMicrosoftDomain},
      {"MultiHeadAttention", "mask_filter_value num_heads scale unidirectional", lower_multi_head_attention,
       "No shared cache buffer, cache indirection or qk output.", kMicrosoftDomain},
  };
}

}  // namespace npurt::onnx
