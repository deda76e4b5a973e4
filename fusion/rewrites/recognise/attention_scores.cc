#include "fusion/rewrites/recognise/attention_scores.h"

#include <algorithm>
#include <limits>

#include "formats/element.h"
#include "fusion/rewrites/match.h"

namespace npurt::rewrites {
namespace {

constexpr size_t kMaxStages = 8;

// A node on the way from the product to Softmax, and the operand through which the scores enter it.
struct ScoreStage {
  const Node* node;
  int entry;
};

std::vector<int> entries(const Node& node) {
  if (is(node, "Add") || is(node, "Mul")) return {0, 1};
  if (is(node, "Where")) return {1, 2};
  if (is(node, "Div") || node.op->kind == OpKind::kReshape) return {0};
  return {};
}

// The d for which query i sees exactly the keys up to i + d.
std::optional<int64_t> diagonal_of(const Rewriter& r, ValueId condition, bool seen_where, ValueId scores) {
  if (!r.value(condition).constant || !same_matrix_dims(r, condition, scores)) return std::nullopt;
  const Tensor mask = to_plain(*r.value(condition).constant);
  const int64_t keys = mask.shape.back();
  const int64_t queries = mask.shape.end()[-2];
  if (mask.count() == 0 || mask.count() != queries * keys || mask.rank() > r.rank(scores))
    return std::nullopt;
  const auto sees = [&](int64_t at) { return (load_int(mask.dtype, mask.data, at) != 0) == seen_where; };
  int64_t diagonal = -queries;
  for (int64_t at = 0; at < queries * keys; ++at) {
    if (sees(at)) diagonal = std::max(diagonal, at % keys - at / keys);
  }
  for (int64_t at = 0; at < queries * keys; ++at) {
    if (sees(at) != (at % keys <= at / keys + diagonal)) return std::nullopt;
  }
  return diagonal;
}

// A Where discards a score that is NaN or infinite, and adding -inf does not. So only two kinds are taken: a
// causal one, which Attention applies last, and one that hides whole keys, which can be zeroed beforehand.
bool take_where(const Rewriter& r, const ScoreStage& stage, AttentionScores& scores) {
  const ValueId condition = stage.node->inputs[0];
  const ValueId entering = stage.node->inputs[stage.entry];
  const ValueId fill = stage.node->inputs[3 - stage.entry];
  if (scalar_beside(r, fill, entering) != -std::numeric_limits<double>::infinity()) return false;
  if (r.rank(condition) >= 2 && r.dims(condition).end()[-2] == 1) {
    scores.steps.push_back(
        {stage.entry == 1 ? MaskStep::Kind::kKeepKeys : MaskStep::Kind::kHideKeys, condition});
    return true;
  }
  scores.causal_offset = diagonal_of(r, condition, stage.entry == 1, entering);
  return scores.causal_offset.has_value();
}

// `stages` run from Softmax back to `product`.
std::optional<AttentionScores> interpret(const Rewriter& r, const Node& product,
                                         std::span<const ScoreStage> stages, ValueId probabilities) {
  const ValueId raw = product.outputs[0];
  AttentionScores scores{&product};
  std::optional<Dims> regrouped;
  for (auto stage = stages.rbegin(); stage != stages.rend(); ++stage) {
    const Node& node = *stage->node;
    if (node.op->kind == OpKind::kReshape) {
      // Ending with the product's sizes also proves that no mask on the way enlarged the scores.
      const ValueId view = node.outputs[0];
      if (!same_matrix_dims(r, view, raw) || !same_dims(r, probabilities, raw)) return std::nullopt;
      regrouped.reset();
      if (!same_dims(r, view, raw)) regrouped.emplace(r.dims(view).begin(), r.dims(view).end() - 2);
    } else if (scores.causal_offset) {
      return std::nullopt;
    } else if (is(node, "Add")) {
      scores.steps.push_back({MaskStep::Kind::kAdd, node.inputs[1 - stage->entry], regrouped});
    } else if (is(node, "Where")) {
      if (regrouped || !take_where(r, *stage, scores)) return std::nullopt;
    } else {
      const WithScalar scaling = as_scaling(r, &node);
      scores.scale *= scaling.scalar;
      const bool scales_raw = scaling.value == node.inputs[stage->entry] && scores.steps.empty();
      if (!scales_raw || !is_movable_scale(scores.scale)) return std::nullopt;
    }
  }
  return scores;
}

// Either operand of an Add may be the scores, so this searches.
std::optional<AttentionScores> trace(const Rewriter& r, ValueId id, std::vector<ScoreStage>& stages,
                                     ValueId probabilities) {
  const Node* node = r.readers(id) == 1 ? r.producer(id) : nullptr;
  if (node == nullptr || stages.size() > kMaxStages) return std::nullopt;
  if (is(*node, "MatMul")) return interpret(r, *node, stages, probabilities);
  for (const int entry : entries(*node)) {
    stages.push_back({node, entry});
    std::optional<AttentionScores> scores = trace(r, node->inputs[entry], stages, probabilities);
    stages.pop_back();
    if (scores) return scores;
  }
  return std::nullopt;
}

// p in Where(IsNaN(p), 0, p)
ValueId under_nan_guard(const Rewriter& r, ValueId id) {
  const Node* where = inner(r, id, "Where");
  if (where == nullptr) return kNoValue;
  const ValueId p = where->inputs[2];
  const bool guards =
      argument_of(r, where->inputs[0], "IsNaN") == p && scalar_beside(r, where->inputs[1], p) == 0.0;
  return guards ? p : kNoValue;
}

}  // namespace

bool is_movable_scale(double scale) {
  return scale >= std::numeric_limits<float>::min() && scale <= std::numeric_limits<float>::max();
}

std::optional<AttentionScores> match_attention_scores(const Rewriter& r, ValueId probabilities) {
  std::vector<ScoreStage> stages;
  ValueId p = probabilities;
  while (reshaped(r, p) != nullptr && r.readers(p) == 1 && stages.size() < kMaxStages) {
    stages.push_back({r.producer(p), 0});
    p = r.producer(p)->inputs[0];
  }
  const ValueId guarded = under_nan_guard(r, p);
  const Node* softmax = guarded != kNoValue ? inner(r, guarded, "Softmax", 2) : inner(r, p, "Softmax");
  if (softmax == nullptr || !softmax->parameters.equals(ReducedAxes{{r.rank(p) - 1}})) return std::nullopt;
  std::optional<AttentionScores> scores = trace(r, softmax->inputs[0], stages, probabilities);
  if (scores) scores->zero_empty_rows = guarded != kNoValue;
  return scores;
}

}  // namespace npurt::rewrites
