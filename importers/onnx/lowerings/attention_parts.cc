#include "importers/onnx/lowerings/attention_parts.h"

#include <cmath>

#include "base/checked.h"
#include "importers/onnx/lowerings/along_axes.h"
#include "importers/onnx/lowerings/expectations.h"

namespace npurt::onnx {
namespace {

// The queries of the heads that share a head of `right` become rows of one product.
ValueId grouped_product(Lowering& node, ValueId left, ValueId right) {
  const ValueId group = node.add("Div", {node.size_list(left, 1), node.size_list(right, 1)});
  const ValueId rows = node.add("Mul", {group, node.size_list(left, 2)});
  const ValueId sizes = node.concat({node.shape(right, 0, 2), rows, node.shape(left, 3)});
  const ValueId result = node.add("MatMul", {node.reshape(node.widen(left), sizes), node.widen(right)});
  return node.reshape(result, node.concat({node.shape(left, 0, 3), node.shape(right, 3)}));
}

ValueId softmax_with_sinks(Lowering& node, ValueId scores, ValueId sinks) {
  if (sinks == kNoValue) return node.add("Softmax", {scores});
  const ValueId sizes = node.concat({node.shape(scores, 0, 3), node.list({1})});
  const ValueId column = node.add("Expand", {node.cast(sinks, node.dtype(scores)), sizes});
  return node.slice(node.add("Softmax", {node.concat({scores, column}, 3)}), 3, 0, -1);
}

ValueId is_all_hidden(Lowering& node, ValueId rows) {
  return node.with_scalar("Equal", node.reduce("ReduceMax", rows, {-1}, true), kHidden);
}

}  // namespace

std::optional<double> nonzero_scale(const Lowering& node) {
  return node.real("scale", 0) == 0 ? std::nullopt : std::optional(node.real("scale"));
}

bool has_merged_heads(Lowering& node, std::string_view heads_attribute) {
  const int rank = node.known_rank(node.input(0)).value_or(node.integer(heads_attribute, 0) > 0 ? 3 : 4);
  node.require(rank == 3 || rank == 4, "input 0 must have rank 3 or 4, not {}", rank);
  return rank == 3;
}

ValueId split_hidden(Lowering& node, ValueId x, int64_t heads) {
  node.require(heads > 0, "the number of heads must be positive");
  node.require(node.known_rank(x).value_or(3) == 3, "an operand whose heads are merged must have rank 3");
  const std::optional<int64_t> hidden = node.known_size(x, 2);
  node.require(hidden.value_or(0) % heads == 0, "{} heads do not divide a hidden size of {}", heads,
               hidden.value_or(0));
  if (hidden) return node.reshape_to(x, {0, 0, heads, *hidden / heads});
  // A -1 could not tell the size where there are no tokens.
  const ValueId size = node.add("Div", {node.size_list(x, 2), node.index(heads)});
  return node.reshape(x, node.concat({node.shape(x, 0, 2), node.list({heads}), size}));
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

void AttentionParts::check_operands() {
  const ValueId any = any_size(node);
  ValueId checked = expect_shape(node, q, "the keys, split into heads,", k,
                                 {node.size_list(q, 0), any, any, node.size_list(q, 3)});
  checked = expect_shape(node, checked, "the values, split into heads,", v, {node.shape(k, 0, 3), any});
  const ValueId rest = node.add("Mod", {node.size_list(q, 1), node.size_list(k, 1)});
  q = expect_sizes(node, checked, "the number of query heads modulo that of key heads", rest,
                   {node.list({0})});
}

void AttentionParts::add_bias(ValueId bias) {
  const ValueId any = any_size(node);
  q = expect_shape(node, q, "attention_bias", bias, {any, any, node.size_list(q, 2), node.size_list(k, 2)});
  q = expect_broadcast(node, q, "attention_bias", bias, {node.shape(q, 0, 2), any, any});
  add_mask(bias);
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
  return keys_that_are("Less", node.unsqueeze(node.cast(ends, DType::kI64), {1, 2, 3}));
}

ValueId AttentionParts::query_positions() const {
  const ValueId among_new = node.unsqueeze(node.iota(shared_size(node, q, 2)), {1});
  return past_keys == kNoValue ? among_new : node.add("Add", {among_new, node.size(past_keys, 2)});
}

ValueId AttentionParts::keys_that_are(std::string_view comparison, ValueId bounds) const {
  return node.add(comparison, {node.iota(shared_size(node, k, 2)), bounds});
}

void AttentionParts::hide_future() { hide_unless(keys_that_are("LessOrEqual", query_positions())); }

double AttentionParts::settle_scale(std::optional<double> given) {
  if (given) return *given;
  if (const std::optional<int64_t> size = node.known_size(q, 3))
    return 1 / std::sqrt(static_cast<double>(*size));
  const ValueId root = node.add("Sqrt", {node.cast(node.size(q, 3), DType::kF64)});
  q = node.add("Div", {q, node.cast(root, node.dtype(q))});
  return 1;
}

ValueId AttentionParts::attend(std::optional<double> scale, bool causal, bool zero_masked_rows) {
  Attributes attributes{{"keep_nan", int64_t{1}},
                        {"mask_selects", int64_t{mask_selects}},
                        {"scale", settle_scale(scale)},
                        {"zero_empty_rows", int64_t{zero_masked_rows}}};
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

AttentionParts::Stages AttentionParts::attend_in_steps(std::optional<double> scale, const Extras& extras) {
  const double factor = settle_scale(scale);
  const ValueId scaled =
      node.with_scalar("Mul", grouped_product(node, q, node.transpose(k, {0, 1, 3, 2})), factor);
  ValueId capped = scaled;
  if (const double cap = extras.soft_cap; cap > 0)
    capped = node.with_scalar("Mul", node.add("Tanh", {node.with_scalar("Div", scaled, cap)}), cap);
  ValueId masked = mask == kNoValue ? capped : node.add("Add", {capped, node.widen(mask)});
  if (mask_selects)
    masked = node.add("Where",
                      {node.with_scalar("Equal", mask, kHidden), node.scalar_like(masked, kHidden), masked});

  const ValueId raw = softmax_with_sinks(
      node, extras.softmax_in_double ? node.cast(masked, DType::kF64) : masked, extras.sinks);
  ValueId is_empty = is_all_hidden(node, masked);
  // The mask alone can tell it too, even where the scores under it are NaN.
  if (mask != kNoValue)
    is_empty = node.add("Or", {is_empty, is_all_hidden(node, node.add("Expand", {mask, node.list({1})}))});
  const ValueId probabilities =
      node.cast(node.add("Where", {is_empty, node.scalar_like(raw, 0), raw}), node.dtype(masked));
  return {scaled, capped, masked, probabilities,
          node.cast(grouped_product(node, probabilities, v), node.dtype(q))};
}

}  // namespace npurt::onnx
