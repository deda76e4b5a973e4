// ONNX Runtime's GroupQueryAttention.
#include "base/checked.h"
#include "importers/onnx/lowerings/attention_parts.h"
#include "importers/onnx/lowerings/group_query_cache.h"
#include "importers/onnx/lowerings/rotary.h"

namespace npurt::onnx {
namespace {

enum Input {
  kQuery,
  kKey,
  kValue,
  kPastKey,
  kPastValue,
  kLastKeys,
  kTotal,
  kCos,
  kSin,
  kPositions,
  kBias,
  kSinks,
  kKeyScale,
  kValueScale,
  kQueryNorm,
  kKeyNorm,
  kQueryLengths,
};

void refuse_unsupported(Lowering& node) {
  if (node.has(kKeyScale) || node.has(kValueScale) || node.text("k_quant_type", "NONE") != "NONE" ||
      node.text("v_quant_type", "NONE") != "NONE") {
    node.refuse("a quantised cache is not supported; export the model with a float one");
  }
  if (node.flag("sliding_window_cache"))
    node.refuse("sliding_window_cache is not supported; export the model with a full cache");
  if (node.has(kQueryLengths)) node.refuse("query_seqlens is not supported; export the model without it");
  if (node.wants(3)) node.refuse("the qk output is not supported; export the model without it");
}

AttentionParts split_operands(Lowering& node) {
  const int64_t heads = node.integer("num_heads");
  const int64_t shared = node.integer("kv_num_heads");
  node.require(heads > 0 && shared > 0 && heads % shared == 0, "kv_num_heads must divide num_heads");
  if (node.has(kKey) || node.has(kValue)) {
    return {node, split_heads(node, node.input(kQuery), heads), split_heads(node, node.input(kKey), shared),
            split_heads(node, node.input(kValue), shared)};
  }
  const ValueId packed = split_heads(node, node.input(kQuery), checked_add(heads, checked_mul(2, shared)));
  return {node, node.slice(packed, 1, 0, heads), node.slice(packed, 1, heads, heads + shared),
          node.slice(packed, 1, heads + shared, kToEnd)};
}

ValueId normalise_heads(Lowering& node, ValueId x, Input weights, std::string_view own_epsilon) {
  const double epsilon = node.real(own_epsilon, node.real("qk_norm_epsilon", 1e-6));
  return node.add(
      "Mul", {node.add("RmsNorm", {x}, {{"axis", int64_t{-1}}, {"epsilon", epsilon}}), node.input(weights)});
}

void rotate_queries_and_keys(Lowering& node, AttentionParts& parts, const GroupQueryCache& cache) {
  const ValueId positions = node.has(kPositions) ? node.input(kPositions) : cache.positions();
  const Angles angles = look_up_angles(node, {node.input(kCos), node.input(kSin)}, positions, 1);
  const int64_t rotated = checked_mul(2, node.fixed_size(node.input(kCos), 1));
  for (ValueId* x : {&parts.q, &parts.k})
    *x = rotate(node, *x, angles, rotated, node.flag("rotary_interleaved"));
}

// A sink is one more score in each row, whose share of the probability is dropped.
ValueId softmax_with_sinks(Lowering& node, ValueId scores) {
  const ValueId sinks =
      node.has(kSinks) ? node.unsqueeze(node.widen(node.input(kSinks)), {1, 2}) : node.scalar_like(scores, 0);
  const ValueId column = node.add("Expand", {sinks, node.concat({node.shape(scores, 0, 3), node.list({1})})});
  return node.slice(node.add("Softmax", {node.concat({scores, column}, 3)}), 3, 0, -1);
}

// For a soft cap or sinks, which the core op does not offer. A group's queries become rows of one product.
ValueId attend_in_steps(Lowering& node, AttentionParts& parts, std::optional<double> given_scale,
                        bool has_sinks) {
  const double scale = parts.settle_scale(given_scale);
  const auto product = [&](ValueId left, ValueId right) {
    const ValueId sizes = node.concat({node.shape(right, 0, 2), node.list({-1}), node.shape(left, 3)});
    const ValueId result = node.add("MatMul", {node.reshape(node.widen(left), sizes), node.widen(right)});
    return node.reshape(result, node.concat({node.shape(left, 0, 3), node.shape(right, 3)}));
  };
  ValueId scores = node.with_scalar("Mul", product(parts.q, node.transpose(parts.k, {0, 1, 3, 2})), scale);
  if (const double cap = node.real("softcap", 0); cap > 0)
    scores = node.with_scalar("Mul", node.add("Tanh", {node.with_scalar("Div", scores, cap)}), cap);
  scores = node.add("Add", {scores, node.widen(parts.mask)});
  const ValueId probabilities = has_sinks ? softmax_with_sinks(node, scores) : node.add("Softmax", {scores});
  return node.cast(product(probabilities, parts.v), node.dtype(parts.q));
}

ValueId attend(Lowering& node, AttentionParts& parts, const GroupQueryCache& cache) {
  const bool causal = node.flag("causal", true);
  const int64_t window = node.integer("local_window_size", -1);
  node.require(window == -1 || (window > 0 && causal),
               "local_window_size must be -1 or, with causal, positive");
  const bool has_sinks = node.has(kSinks) || node.integer("smooth_softmax", 0) == 1;
  const bool in_steps = has_sinks || node.real("softcap", 0) > 0;
  const DType dtype = node.dtype(parts.q);
  parts.add_mask(in_steps || window > 0 ? cache.mask(dtype, causal, window)
                                        : cache.padding_mask(dtype, causal));
  if (node.has(kBias)) parts.add_mask(node.first(node.input(kBias), 3, node.size(parts.k, 2)));
  const std::optional<double> scale =
      node.real("scale", 0) == 0 ? std::nullopt : std::optional(node.real("scale"));
  if (in_steps) return attend_in_steps(node, parts, scale, has_sinks);
  parts.ends_together = true;
  return parts.attend(scale, causal, true);
}

void lower_group_query_attention(Lowering& node) {
  refuse_unsupported(node);
  AttentionParts parts = split_operands(node);
  const GroupQueryCache cache(node, node.input(kLastKeys), node.input(kTotal), shared_size(node, parts.k, 2));
  if (node.has(kQueryNorm) || node.has(kKeyNorm)) {
    parts.q = normalise_heads(node, parts.q, kQueryNorm, "q_norm_epsilon");
    parts.k = normalise_heads(node, parts.k, kKeyNorm, "k_norm_epsilon");
  }
  if (node.flag("do_rotary")) rotate_queries_and_keys(node, parts, cache);
  const auto extend = [&](ValueId added, Input past, int output) {
    const ValueId present =
        cache.present(node.has(past) ? node.input(past) : node.slice(added, 2, 0, 0), added);
    node.set_output(output, present);
    return cache.used(present);
  };
  parts.k = extend(parts.k, kPastKey, 1);
  parts.v = extend(parts.v, kPastValue, 2);
  // The cache's If hides its sizes from the ops that follow.
  const ValueId sizes = node.shape(parts.q);
  node.result(merge_heads(node, node.reshape(attend(node, parts, cache), sizes)));
}

}  // namespace

std::vector<LoweringDef> group_query_attention_lowerings() {
  return {{"GroupQueryAttention",
           "causal do_rotary k_norm_epsilon k_quant_type kv_cache_bit_width kv_num_heads local_window_size "
           "num_heads "
           "q_norm_epsilon qk_norm_epsilon qk_output rotary_interleaved scale sliding_window_cache "
           "smooth_softmax softcap v_quant_type",
           lower_group_query_attention, "No quantised or windowed cache, query_seqlens or qk output.",
           kMicrosoftDomain}};
}

}  // namespace npurt::onnx
