// ONNX Runtime's GroupQueryAttention.
#include "base/checked.h"
#include "base/function_ref.h"
#include "graph/compose/along_axes.h"
#include "importers/onnx/lowerings/attention/attention_parts.h"
#include "importers/onnx/lowerings/attention/cache_coding.h"
#include "importers/onnx/lowerings/attention/group_query_window.h"
#include "importers/onnx/lowerings/attention/rotary.h"
#include "importers/onnx/lowerings/expectations.h"

namespace npurt::onnx {
namespace group_query {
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
  if (node.has(kPastKey) && dtype_bits(node.dtype(node.input(kPastKey))) == 8 &&
      is_float(node.dtype(node.input(kPastKey))))
    node.refuse("a cache of 8-bit floats is not supported; export the model for the CPU");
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

// There is a new key for each query, or none at all in a layer that shares another layer's cache.
void check_operands(Lowering& node, AttentionParts& parts) {
  parts.check_operands();
  const ValueId keys = node.size_list(parts.k, 2);
  if (!same_size(node, parts.q, 2, parts.k, 2)) {
    const ValueId expected = node.add("Mul", {node.size_list(parts.q, 2), node.with_scalar("Min", keys, 1)});
    parts.q = expect_sizes(node, parts.q, "the number of new keys", keys, {expected});
  }
  parts.q = expect_sizes(node, parts.q, "the values' head size", node.size_list(parts.v, 3),
                         {node.size_list(parts.q, 3)});
  parts.q = expect_shape(node, parts.q, "seqlens_k", node.reshape_to(node.input(kLastKeys), {-1}),
                         {node.size_list(parts.q, 0)});
  node.require(node.has(kPastKey) == node.has(kPastValue), "past_key and past_value must be given together");
  if (!node.has(kPastKey)) return;
  parts.q =
      expect_shape(node, parts.q, "past_value", node.input(kPastValue), {node.shape(node.input(kPastKey))});
}

ValueId normalise_heads(Lowering& node, ValueId x, Input weights, std::string_view own_epsilon) {
  const double epsilon = node.real(own_epsilon, node.real("qk_norm_epsilon", 1e-6));
  node.require(epsilon > 0, "a norm's epsilon must be positive");
  return node.add("Mul", {node.add("RmsNorm", {x}, {{"axis", int64_t{-1}}, {"epsilon", epsilon}}),
                          shaped_input(node, weights, "a norm's weight", {node.size_list(x, 3)})});
}

// In a first prompt, only the first element counts: it is where every item starts.
ValueId given_positions(Lowering& node, AttentionParts& parts, const GroupQueryCache& cache) {
  const ValueId given = node.input(kPositions);
  parts.q = expect_shape(node, parts.q, "position_ids", given,
                         {node.size_list(parts.q, 0), node.size_list(parts.q, 2)});
  const ValueId start = node.slice(node.reshape_to(given, {-1}), 0, 0, 1);
  const ValueId counted = node.add("Add", {start, node.iota(node.size(given, 1))});
  return node.add("Where", {cache.is_first_prompt(), counted, given});
}

void rotate_queries_and_keys(Lowering& node, AttentionParts& parts, const GroupQueryCache& cache) {
  const ValueId positions = node.has(kPositions) ? given_positions(node, parts, cache) : cache.positions();
  Angles angles = look_up_angles(node, {node.input(kCos), node.input(kSin)}, positions, 1);
  const int64_t rotated = checked_mul(2, node.fixed_size(node.input(kCos), 1));
  const bool has_all_keys = same_size(node, parts.q, 2, parts.k, 2);
  parts.q = rotate(node, parts.q, angles, rotated, node.flag("rotary_interleaved"));
  if (!has_all_keys) {
    const ValueId keys = shared_size(node, parts.k, 2);
    angles = {node.first(angles.cos, 2, keys), node.first(angles.sin, 2, keys)};
  }
  parts.k = rotate(node, parts.k, angles, rotated, node.flag("rotary_interleaved"));
}

ValueId sinks(Lowering& node) {
  if (!node.has(kSinks))
    return node.integer("smooth_softmax", 0) == 1 ? node.scalar(DType::kF32, 0) : kNoValue;
  return node.unsqueeze(shaped_input(node, kSinks, "head_sink", {node.list({node.integer("num_heads")})}),
                        {1, 2});
}

// Its steps are spelled out where the core op will not do, and then only a mask can hide later keys.
bool needs_steps(Lowering& node) { return sinks(node) != kNoValue || node.real("softcap", 0) > 0; }

ValueId attend(Lowering& node, AttentionParts& parts, bool causal) {
  if (needs_steps(node)) {
    const AttentionParts::Extras extras{.soft_cap = node.real("softcap", 0), .sinks = sinks(node)};
    return parts.attend_in_steps(nonzero_scale(node), extras).result;
  }
  parts.ends_together = true;
  return parts.attend(nonzero_scale(node), causal, true);
}

// Adds the new keys and values to their caches, and puts all that attention uses in their place.
void extend_caches(Lowering& node, AttentionParts& parts,
                   FunctionRef<CacheEntries(ValueId past, ValueId added)> extend) {
  const auto used = [&](ValueId entries, Input past, Input scale, std::string_view mode, int output) {
    const CacheCoding coding(node, mode, scale, entries);
    const ValueId added = coding.encoded(entries);
    const CacheEntries extended =
        extend(node.has(past) ? node.input(past) : node.slice(added, 2, 0, 0), added);
    node.set_output(output, extended.present);
    return coding.decoded(extended.used);
  };
  parts.k = used(parts.k, kPastKey, kKeyScale, "k_quant_type", 1);
  parts.v = used(parts.v, kPastValue, kValueScale, "v_quant_type", 2);
}

ValueId attend_to_cache(Lowering& node, AttentionParts& parts, const GroupQueryCache& cache, bool causal,
                        int64_t window) {
  extend_caches(node, parts, [&](ValueId past, ValueId added) {
    const ValueId present = cache.present(past, added);
    return CacheEntries{present, cache.used(present)};
  });
  const DType dtype = node.dtype(parts.q);
  parts.add_mask(needs_steps(node) || window > 0 ? cache.mask(dtype, causal, window)
                                                 : cache.padding_mask(dtype, causal));
  if (node.has(kBias)) parts.add_bias(node.input(kBias));
  return attend(node, parts, causal);
}

ValueId attend_to_window(Lowering& node, AttentionParts& parts, const GroupQueryCache& cache, int64_t size) {
  node.require(size > 0 && node.has(kPastKey), "sliding_window_cache needs a local_window_size and a past");
  parts.q = expect_sizes(node, parts.q, "the number of new keys", node.size_list(parts.k, 2),
                         {node.size_list(parts.q, 2)});
  const GroupQueryWindow window(node, cache, node.input(kPastKey), shared_size(node, parts.q, 2), size);
  extend_caches(node, parts, [&](ValueId past, ValueId added) { return window.extend(past, added); });
  parts.add_mask(window.mask(node.dtype(parts.q)));
  if (node.has(kBias)) {
    const ValueId any = any_size(node);
    const ValueId total = node.reshape_to(node.cast(node.input(kTotal), DType::kI64), {1});
    parts.add_bias(window.columns_of(shaped_input(node, kBias, "attention_bias", {any, any, any, total})));
  }
  // The mask hides all that this does, but the kernel then skips those keys.
  return attend(node, parts, true);
}

void lower_group_query_attention(Lowering& node) {
  refuse_unsupported(node);
  AttentionParts parts = split_operands(node);
  check_operands(node, parts);
  const GroupQueryCache cache(node, node.input(kLastKeys), node.input(kTotal), shared_size(node, parts.q, 2),
                              shared_size(node, parts.k, 2));
  if (node.has(kQueryNorm) || node.has(kKeyNorm)) {
    parts.q = normalise_heads(node, parts.q, kQueryNorm, "q_norm_epsilon");
    parts.k = normalise_heads(node, parts.k, kKeyNorm, "k_norm_epsilon");
  }
  if (node.flag("do_rotary")) rotate_queries_and_keys(node, parts, cache);
  const bool causal = node.flag("causal", true);
  node.require(node.integer("causal", 1) == int64_t{causal}, "causal must be 0 or 1");
  const int64_t window = node.integer("local_window_size", -1);
  node.require(window == -1 || (window > 0 && causal),
               "local_window_size must be -1 or, with causal, positive");
  // The cache's If hides its sizes from the ops that follow.
  const ValueId sizes = node.shape(parts.q);
  const ValueId y = node.flag("sliding_window_cache") ? attend_to_window(node, parts, cache, window)
                                                      : attend_to_cache(node, parts, cache, causal, window);
  node.result(merge_heads(node, node.reshape(y, sizes)));
}

}  // namespace
}  // namespace group_query

std::vector<LoweringDef> group_query_attention_lowerings() {
  return {{"GroupQueryAttention",
           "causal do_rotary k_norm_epsilon k_quant_type kv_cache_bit_width kv_num_heads local_window_size "
           "num_heads "
           "q_norm_epsilon qk_norm_epsilon qk_output rotary_interleaved scale sliding_window_cache "
           "smooth_softmax softcap v_quant_type",
           group_query::lower_group_query_attention,
           "No query_seqlens or qk output. A quantised cache has int8 or int4, and is widened in each run.",
           kMicrosoftDomain}};
}

}  // namespace npurt::onnx
