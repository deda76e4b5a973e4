// ONNX Runtime's Attention and MultiHeadAttention.
#include <algorithm>
#include <array>
#include <utility>

#include "base/checked.h"
#include "graph/compose/along_axes.h"
#include "importers/onnx/lowerings/attention/attention_parts.h"
#include "importers/onnx/lowerings/expectations.h"

namespace npurt::onnx {
namespace {

bool is_multi_head(const Lowering& node) { return node.op() == "MultiHeadAttention"; }

// A vector starts with each item's number of keys. In Attention, one of length 2 B goes on with each item's
// first key. One of length 3 B + 2 goes on with offsets that only ONNX Runtime's GPU kernels read.
ValueId visible_range(Lowering& node, AttentionParts& parts, ValueId bounds) {
  const ValueId batch = node.unsqueeze(shared_size(node, parts.q, 0), {0});
  const ValueId length = node.shape(bounds);
  const auto times = [&](int factor) { return node.with_scalar("Mul", batch, factor); };
  const auto either_length = [&](ValueId first, ValueId second) {
    return node.add("Where", {node.add("Equal", {length, second}), second, first});
  };
  const ValueId with_starts = is_multi_head(node) ? batch : either_length(batch, times(2));
  parts.q = expect_shape(node, parts.q, "the mask", bounds,
                         {either_length(with_starts, node.with_scalar("Add", times(3), 2))});
  if (is_multi_head(node)) return parts.keys_before(node.first(bounds, 0, batch));

  const ValueId keys = shared_size(node, parts.k, 2);
  const ValueId ends = node.add("Min", {node.cast(node.first(bounds, 0, batch), DType::kI64), keys});
  const ValueId before_end = parts.keys_before(expect_up_to(node, ends, keys));
  if (same_size(node, bounds, 0, parts.q, 0)) return before_end;
  const ValueId zeros = node.add("Expand", {node.scalar_like(bounds, 0), batch});
  const ValueId full = node.concat({node.first(bounds, 0, with_starts), zeros});
  const ValueId starts = node.slice_between(full, 0, batch, times(2));
  return node.add("And", {before_end, node.add("Not", {parts.keys_before(starts)})});
}

// The bools that say which keys a query sees.
ValueId visible_keys(Lowering& node, AttentionParts& parts, ValueId mask) {
  const int rank = node.rank(mask);
  if (rank < 1 || rank > 3)
    node.refuse("the mask has rank {}; give it as [batch], [batch, keys] or [batch, queries, keys]", rank);
  if (rank == 1) return visible_range(node, parts, mask);
  SizeLists sizes{node.size_list(parts.q, 0), node.size_list(parts.k, 2)};
  if (rank == 3) sizes.insert(sizes.begin() + 1, node.size_list(parts.q, 2));
  ValueId visible = node.with_scalar("Greater", mask, 0);
  // Attention takes a single column as a placeholder that hides nothing.
  if (rank == 2 && !is_multi_head(node) && !same_size(node, mask, 1, parts.k, 2)) {
    const ValueId is_placeholder = node.with_scalar("Equal", node.size_list(mask, 1), 1);
    visible = node.add("Or", {visible, is_placeholder});
    sizes = {node.add("Where", {is_placeholder, node.shape(mask), node.concat(sizes)})};
  }
  parts.q = expect_shape(node, parts.q, "the mask", mask, sizes);
  return node.unsqueeze(visible, rank == 2 ? Shape{1, 2} : Shape{1});
}

// ONNX Runtime hides later keys from all queries but the last, which matters where there are more new keys
// than queries.
void hide_later_keys(Lowering& node, AttentionParts& parts) {
  const ValueId positions = parts.query_positions();
  const ValueId is_last = node.add("Equal", {positions, node.slice(positions, 0, -1, kToEnd)});
  parts.hide_unless(node.add("Or", {parts.keys_that_are("LessOrEqual", positions), is_last}));
}

void finish(Lowering& node, AttentionParts& parts, int mask_input, int bias_input) {
  if (node.has(mask_input))
    parts.hide_unless(visible_keys(node, parts, node.input(mask_input)),
                      node.real("mask_filter_value", -10000));
  if (node.has(bias_input)) parts.add_bias(node.input(bias_input));

  const bool causal = node.integer("unidirectional", 0) == 1;
  const bool has_key_for_each_query =
      parts.past_keys == kNoValue ? same_size(node, parts.q, 2, parts.k, 2) : parts.ends_together;
  if (causal && !has_key_for_each_query) hide_later_keys(node, parts);
  const ValueId y = parts.attend(nonzero_scale(node), causal && has_key_for_each_query, false);
  // The checks rule out that a mask widens the result. Saying so lets all layers share their sizes and mask.
  const ValueId sizes = node.concat({node.shape(parts.q, 0, 3), node.size_list(parts.v, 3)});
  node.result(merge_heads(node, node.reshape(y, sizes)));
}

void lower_packed_attention(Lowering& node) {
  if (node.flag("do_rotary") || node.flag("past_present_share_buffer")) {
    node.refuse(
        "do_rotary and past_present_share_buffer are not supported; use the model as it was before "
        "optimisation");
  }
  const ValueId weights = expect_rank(node, node.input(1), "the weights", 2);
  ValueId projected = node.add("MatMul", {node.input(0), weights});
  if (node.has(2))
    projected = node.add("Add", {projected, shaped_input(node, 2, "the bias", {node.size_list(weights, 1)})});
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
  AttentionParts parts{node, qkv[0], qkv[1], qkv[2]};
  parts.q = expect_shape(node, parts.q, "the weights", weights, {any_size(node), node.list({start})});
  if (node.has(4)) {
    parts.q = expect_sizes(node, parts.q, "the past's first size", node.size_list(node.input(4), 0),
                           {node.list({2})});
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
    const ValueId any = any_size(node);
    const ValueId checked = expect_shape(node, operand, "a packed operand", operand,
                                         {any, any, node.list({node.integer("num_heads"), 3 - packed}), any});
    return node.reshape_to(node.add("Gather", {checked, node.index(index - packed)}, {{"axis", int64_t{3}}}),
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
  ValueId end = node.list({0});
  for (int i = 0; i < 3; ++i) {
    qkv[i] = unpack(node, i);
    // Keys and values that come split into heads have had their bias.
    const bool is_split = i > 0 && node.known_rank(qkv[i]) == 4;
    const ValueId width = is_split ? node.add("Mul", {node.size_list(qkv[i], 1), node.size_list(qkv[i], 3)})
                                   : node.size_list(qkv[i], 2);
    const ValueId start = std::exchange(end, node.add("Add", {end, width}));
    if (is_split) continue;
    if (node.has(3)) qkv[i] = node.add("Add", {qkv[i], node.slice_between(node.input(3), 0, start, end)});
    qkv[i] = split_heads(node, qkv[i], node.integer("num_heads"));
  }
  AttentionParts parts{node, qkv[0], qkv[1], qkv[2]};
  parts.q = expect_shape(node, parts.q, "the bias", node.optional_input(3), {end});
  parts.q = expect_sizes(node, parts.q, "the number of key heads", node.size_list(parts.k, 1),
                         {node.size_list(parts.q, 1)});
  parts.check_operands();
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
       lower_packed_attention, "No do_rotary, shared cache buffer or mask of rank 4.", kMicrosoftDomain},
      {"MultiHeadAttention", "mask_filter_value num_heads scale unidirectional", lower_multi_head_attention,
       "No shared cache buffer, cache indirection or qk output.", kMicrosoftDomain},
  };
}

}  // namespace npurt::onnx
