// MatMul(Softmax(scale * MatMul(q, transposed k) + masks), v) becomes Attention.
//
// Attention broadcasts as its parts do, so the plain form needs a proof of ranks only. Whatever transposed k
// is transposed back, and the two steps cancel as they are added.
#include <algorithm>
#include <limits>

#include "fusion/rewrites/match.h"
#include "fusion/rewrites/quantized_forms.h"
#include "fusion/rewrites/recognise/attention_scores.h"
#include "fusion/rewrites/recognise/repeated_heads.h"
#include "fusion/rewrites/rules.h"

namespace npurt::rewrites {
namespace {

constexpr int kRank = 4;

struct Operands {
  ValueId q = kNoValue;
  ValueId k = kNoValue;
  ValueId v = kNoValue;
  ValueId mask = kNoValue;
};

Dims leading_dims(const Rewriter& r, ValueId id) { return {r.dims(id).begin(), r.dims(id).end() - 2}; }

// A factor applied before the views that split the heads goes into `scale`, and the views are rebuilt.
ValueId without_scale(Rewriter& r, ValueId id, double& scale, int depth = 4) {
  const Node* node = r.producer(id);
  if (node == nullptr || depth == 0) return id;
  if (const WithScalar scaling = as_scaling(r, node); is_movable_scale(scale * scaling.scalar)) {
    scale *= scaling.scalar;
    return without_scale(r, scaling.value, scale, depth - 1);
  }
  if (const double step = is(*node, "Dequantize") ? constant_scale(r, *node).value_or(1) : 1;
      step != 1 && is_movable_scale(scale * step)) {
    scale *= step;
    return r.add_like(*node, {node->inputs[0], r.scalar(DType::kF32, 1), node->input(2)})[0];
  }
  if (!is(*node, "Transpose") && node->op->kind != OpKind::kReshape) return id;
  std::vector<ValueId> inputs = node->inputs;
  inputs[0] = without_scale(r, inputs[0], scale, depth - 1);
  return inputs == node->inputs ? id : r.add_like(*node, std::move(inputs))[0];
}

ValueId transposed(Rewriter& r, ValueId id) {
  return r.add("Transpose", {id}, {{"perm", matrix_transposition(r.rank(id))}});
}

ValueId leading_sizes(Rewriter& r, ValueId id) { return r.add("Shape", {id}, {{"end", int64_t{-2}}}); }

ValueId joined(Rewriter& r, std::vector<ValueId> sizes) {
  return r.add("Concat", std::move(sizes), {{"axis", int64_t{0}}});
}

ValueId with_leading_sizes(Rewriter& r, ValueId id, ValueId sizes) {
  const ValueId matrix = r.add("Shape", {id}, {{"start", int64_t{-2}}});
  return r.add("Reshape", {id, joined(r, {sizes, matrix})}, {{"allowzero", int64_t{1}}});
}

// Reading these sizes off the scores would keep the scores in the graph, so they are worked out from q's.
ValueId regrouped_sizes(Rewriter& r, ValueId q, const Dims& regrouped) {
  int64_t known = 1;
  for (const Dim& size : regrouped) known *= size.is_constant() ? size.constant() : 1;
  std::vector<ValueId> sizes = {r.integers({})};
  for (const Dim& size : regrouped) {
    sizes.push_back(size.is_constant()
                        ? r.integers({size.constant()})
                        : r.add("Div", {r.add("ReduceProd", {leading_sizes(r, q)}), r.integers({known})}));
  }
  return joined(r, std::move(sizes));
}

bool can_regroup(const Rewriter& r, const AttentionScores& scores, const Dims& regrouped) {
  const auto is_open = [](const Dim& size) { return !size.is_constant(); };
  return std::count_if(regrouped.begin(), regrouped.end(), is_open) <= 1 && product(regrouped) != 0 &&
         leading_dims(r, scores.product->inputs[0]) == leading_dims(r, scores.product->outputs[0]);
}

// Where products over batch * heads take all their masks over [batch, heads], so can Attention, with no mask
// copied for each head.
std::optional<Dims> batch_and_heads(const Rewriter& r, const AttentionScores& scores,
                                    const Operands& operands) {
  const std::optional<Dims> regrouped = scores.steps.empty() ? std::nullopt : scores.steps[0].regrouped;
  if (!regrouped || regrouped->size() != 2) return std::nullopt;
  for (const MaskStep& step : scores.steps) {
    if (step.regrouped != regrouped || r.rank(step.operand) > kRank) return std::nullopt;
  }
  const Dims flat = leading_dims(r, operands.q);
  return leading_dims(r, operands.k) == flat && leading_dims(r, operands.v) == flat ? regrouped
                                                                                    : std::nullopt;
}

void apply(Rewriter& r, const MaskStep& step, Operands& operands) {
  if (step.kind == MaskStep::Kind::kAdd) {
    ValueId term = step.operand;
    if (step.regrouped) {
      const ValueId sizes = joined(r, {regrouped_sizes(r, operands.q, *step.regrouped), r.integers({1, 1})});
      term = with_leading_sizes(r, r.add("Expand", {term, sizes}), leading_sizes(r, operands.q));
    }
    operands.mask = operands.mask == kNoValue ? term : r.add("Add", {operands.mask, term});
    return;
  }
  const auto select = [&](ValueId condition, ValueId seen, ValueId hidden) {
    if (step.kind == MaskStep::Kind::kHideKeys) std::swap(seen, hidden);
    return r.add("Where", {condition, seen, hidden});
  };
  const ValueId zero = r.scalar(r.dtype(operands.q), 0);
  const ValueId never = r.scalar(r.dtype(operands.q), -std::numeric_limits<double>::infinity());
  operands.k = select(transposed(r, step.operand), operands.k, zero);
  operands.mask = select(step.operand, operands.mask == kNoValue ? zero : operands.mask, never);
}

ValueId first_axes(Rewriter& r, int count) { return r.integers(count == 1 ? Shape{0} : Shape{0, 1}); }

// On operands of rank 2 to 4.
ValueId add_attention(Rewriter& r, Operands operands, const AttentionScores& scores) {
  int rank = operands.mask == kNoValue ? 0 : r.rank(operands.mask);
  for (ValueId* operand : {&operands.q, &operands.k, &operands.v}) {
    const int own = r.rank(*operand);
    rank = std::max(rank, own);
    if (own < kRank) *operand = r.add("Unsqueeze", {*operand, first_axes(r, kRank - own)});
  }
  share_repeated_heads(r, operands.q, operands.k, operands.v);
  const ValueId result = r.add("Attention", {operands.q, operands.k, operands.v, operands.mask},
                               {{"scale", scores.scale},
                                {"causal", int64_t{scores.causal_offset.has_value()}},
                                {"causal_offset", scores.causal_offset.value_or(0)},
                                {"zero_empty_rows", int64_t{scores.zero_empty_rows}}});
  return rank == kRank ? result : r.add("Squeeze", {result, first_axes(r, kRank - rank)});
}

bool is_expressible(const Rewriter& r, const AttentionScores& scores, ValueId v) {
  for (const ValueId operand : {scores.product->inputs[0], scores.product->inputs[1], v}) {
    if (r.rank(operand) < 2 || r.rank(operand) > kRank) return false;
  }
  // A product with a weight matrix is a linear layer, which has a faster kernel of its own.
  for (const ValueId operand : {scores.product->inputs[1], v}) {
    if (r.value(operand).constant && r.rank(operand) == 2) return false;
  }
  return std::all_of(scores.steps.begin(), scores.steps.end(), [&](const MaskStep& step) {
    return r.rank(step.operand) >= 0 &&
           (step.regrouped ? can_regroup(r, scores, *step.regrouped) : r.rank(step.operand) <= kRank);
  });
}

}  // namespace

bool recognise_attention(Rewriter& r, const Node& node) {
  std::optional<AttentionScores> scores =
      is(node, "MatMul") ? match_attention_scores(r, node.inputs[0]) : std::nullopt;
  if (!scores || !is_expressible(r, *scores, node.inputs[1])) return false;

  Operands operands{without_scale(r, scores->product->inputs[0], scores->scale),
                    transposed(r, without_scale(r, scores->product->inputs[1], scores->scale)),
                    node.inputs[1]};
  const ValueId flat_q = operands.q;
  const std::optional<Dims> unflattened = batch_and_heads(r, *scores, operands);
  if (unflattened) {
    const ValueId sizes = regrouped_sizes(r, flat_q, *unflattened);
    for (ValueId* operand : {&operands.q, &operands.k, &operands.v})
      *operand = with_leading_sizes(r, *operand, sizes);
    for (MaskStep& step : scores->steps) step.regrouped.reset();
  }
  for (const MaskStep& step : scores->steps) apply(r, step, operands);
  const ValueId result = add_attention(r, operands, *scores);
  return r.replace(node, {unflattened ? with_leading_sizes(r, result, leading_sizes(r, flat_q)) : result});
}

}  // namespace npurt::rewrites
