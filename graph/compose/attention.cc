#include "graph/compose/attention.h"

#include <algorithm>
#include <cmath>

#include "base/checked.h"
#include "graph/compose/along_axes.h"
#include "graph/compose/expectations.h"

namespace npurt::compose {
namespace {

// The queries of the heads that share a head of `right` become rows of one product.
ValueId grouped_product(Composer& graph, ValueId left, ValueId right) {
  const ValueId group = graph.add("Div", {graph.size_list(left, 1), graph.size_list(right, 1)});
  const ValueId rows = graph.add("Mul", {group, graph.size_list(left, 2)});
  const ValueId sizes = graph.concat({graph.shape(right, 0, 2), rows, graph.shape(left, 3)});
  const ValueId result = graph.add("MatMul", {graph.reshape(graph.widen(left), sizes), graph.widen(right)});
  return graph.reshape(result, graph.concat({graph.shape(left, 0, 3), graph.shape(right, 3)}));
}

ValueId softmax_with_sinks(Composer& graph, ValueId scores, ValueId sinks) {
  if (sinks == kNoValue) return graph.add("Softmax", {scores});
  const ValueId sizes = graph.concat({graph.shape(scores, 0, 3), graph.list({1})});
  const ValueId column = graph.add("Expand", {graph.cast(sinks, graph.dtype(scores)), sizes});
  return graph.slice(graph.add("Softmax", {graph.concat({scores, column}, 3)}), 3, 0, -1);
}

}  // namespace

ValueId split_hidden(Composer& graph, ValueId x, int64_t heads) {
  graph.require(heads > 0, "the number of heads must be positive");
  graph.require(graph.known_rank(x).value_or(3) == 3, "an operand whose heads are merged must have rank 3");
  const std::optional<int64_t> hidden = graph.known_size(x, 2);
  graph.require(hidden.value_or(0) % heads == 0, "{} heads do not divide a hidden size of {}", heads,
                hidden.value_or(0));
  if (hidden) return graph.reshape_to(x, {0, 0, heads, *hidden / heads});
  // A -1 could not tell the size where there are no tokens.
  const ValueId size = graph.add("Div", {graph.size_list(x, 2), graph.index(heads)});
  return graph.reshape(x, graph.concat({graph.shape(x, 0, 2), graph.list({heads}), size}));
}

ValueId split_heads(Composer& graph, ValueId x, int64_t heads) {
  return graph.transpose(split_hidden(graph, x, heads), {0, 2, 1, 3});
}

ValueId merge_heads(Composer& graph, ValueId x) {
  const std::optional<int64_t> heads = graph.known_size(x, 1);
  const std::optional<int64_t> size = graph.known_size(x, 3);
  return graph.reshape_to(graph.transpose(x, {0, 2, 1, 3}),
                          {0, 0, heads && size ? checked_mul(*heads, *size) : -1});
}

ValueId shared_size(Composer& graph, ValueId x, int64_t axis) {
  for (const Port& input : graph.builder().graph().inputs) {
    for (int other = 0; other < graph.known_rank(input.value).value_or(0); ++other) {
      if (same_size(graph, x, axis, input.value, other)) return graph.size(input.value, other);
    }
  }
  return graph.size(x, axis);
}

ValueId additive_mask(Composer& graph, ValueId mask, DType dtype, double penalty) {
  if (graph.dtype(mask) != DType::kBool) return graph.cast(mask, dtype);
  return graph.add("Where", {mask, graph.scalar(dtype, 0), graph.scalar(dtype, penalty)});
}

void AttentionParts::check_operands() {
  const ValueId any = any_size(graph);
  ValueId checked = expect_shape(graph, q, "the keys, split into heads,", k,
                                 {graph.size_list(q, 0), any, any, graph.size_list(q, 3)});
  checked = expect_shape(graph, checked, "the values, split into heads,", v, {graph.shape(k, 0, 3), any});
  const ValueId rest = graph.add("Mod", {graph.size_list(q, 1), graph.size_list(k, 1)});
  q = expect_sizes(graph, checked, "the number of query heads modulo that of key heads", rest,
                   {graph.list({0})});
}

void AttentionParts::add_bias(ValueId bias) {
  const ValueId any = any_size(graph);
  q = expect_shape(graph, q, "attention_bias", bias,
                   {any, any, graph.size_list(q, 2), graph.size_list(k, 2)});
  q = expect_broadcast(graph, q, "attention_bias", bias, {graph.shape(q, 0, 2), any, any});
  add_mask(bias);
}

void AttentionParts::prepend_past(ValueId keys, ValueId values) {
  past_keys = keys;
  ends_together = same_size(graph, q, 2, k, 2);
  k = graph.concat({keys, k}, 2);
  v = graph.concat({values, v}, 2);
}

void AttentionParts::add_mask(ValueId addend) {
  mask = mask == kNoValue ? addend : graph.add("Add", {mask, addend});
}

void AttentionParts::hide_unless(ValueId visible, double penalty) {
  add_mask(additive_mask(graph, visible, graph.dtype(q), penalty));
}

ValueId AttentionParts::keys_before(ValueId ends) const {
  return keys_that_are("Less", graph.unsqueeze(graph.cast(ends, DType::kI64), {1, 2, 3}));
}

ValueId AttentionParts::query_positions() const {
  const ValueId among_new = graph.unsqueeze(graph.iota(shared_size(graph, q, 2)), {1});
  return past_keys == kNoValue ? among_new : graph.add("Add", {among_new, graph.size(past_keys, 2)});
}

ValueId AttentionParts::keys_that_are(std::string_view comparison, ValueId bounds) const {
  return graph.add(comparison, {graph.iota(shared_size(graph, k, 2)), bounds});
}

void AttentionParts::hide_future() { hide_unless(keys_that_are("LessOrEqual", query_positions())); }

double AttentionParts::settle_scale(std::optional<double> given) {
  if (given) return *given;
  if (const std::optional<int64_t> size = graph.known_size(q, 3))
    return 1 / std::sqrt(static_cast<double>(std::max<int64_t>(*size, 1)));
  const ValueId root = graph.add("Sqrt", {graph.cast(graph.size(q, 3), DType::kF64)});
  q = graph.add("Div", {q, graph.cast(root, graph.dtype(q))});
  return 1;
}

ValueId AttentionParts::attend(std::optional<double> scale, bool causal, bool zero_masked_rows) {
  Attributes attributes{{"keep_nan", int64_t{1}},
                        {"mask_selects", int64_t{mask_selects}},
                        {"scale", settle_scale(scale)},
                        {"zero_empty_rows", int64_t{zero_masked_rows}}};
  const std::optional<int64_t> past = past_keys == kNoValue ? 0 : graph.known_size(past_keys, 2);
  if (causal && ends_together) {
    attributes.set("causal", int64_t{1});
    attributes.set("causal_from_end", int64_t{1});
  } else if (causal && past) {
    attributes.set("causal", int64_t{1});
    attributes.set("causal_offset", *past);
  } else if (causal) {
    hide_future();
  }
  return graph.add("Attention", {q, k, v, mask}, std::move(attributes));
}

AttentionParts::Stages AttentionParts::attend_in_steps(std::optional<double> scale, const Extras& extras) {
  const double factor = settle_scale(scale);
  const ValueId scaled =
      graph.with_scalar("Mul", grouped_product(graph, q, graph.transpose(k, {0, 1, 3, 2})), factor);
  ValueId capped = scaled;
  if (const double cap = extras.soft_cap; cap > 0)
    capped = graph.with_scalar("Mul", graph.add("Tanh", {graph.with_scalar("Div", scaled, cap)}), cap);
  ValueId masked = mask == kNoValue ? capped : graph.add("Add", {capped, graph.widen(mask)});
  if (mask_selects)
    masked = graph.add(
        "Where", {graph.with_scalar("Equal", mask, kHidden), graph.scalar_like(masked, kHidden), masked});

  const ValueId raw = softmax_with_sinks(
      graph, extras.softmax_in_double ? graph.cast(masked, DType::kF64) : masked, extras.sinks);
  ValueId is_empty = is_all_hidden(graph, masked, -1);
  // The mask alone can tell it too, even where the scores under it are NaN.
  if (mask != kNoValue)
    is_empty =
        graph.add("Or", {is_empty, is_all_hidden(graph, graph.add("Expand", {mask, graph.list({1})}), -1)});
  const ValueId probabilities =
      graph.cast(graph.add("Where", {is_empty, graph.scalar_like(raw, 0), raw}), graph.dtype(masked));
  return {scaled, capped, masked, probabilities,
          graph.cast(grouped_product(graph, probabilities, v), graph.dtype(q))};
}

}  // namespace npurt::compose
