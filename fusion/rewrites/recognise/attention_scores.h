// Matches what attention does between its two matrix products, without changing the graph.
#pragma once

#include <optional>
#include <vector>

#include "fusion/rewrites/rewriter.h"

namespace npurt::rewrites {

// One change to the scaled scores.
struct MaskStep {
  enum class Kind {
    kAdd,
    kKeepKeys,  // Where(operand, scores, -inf), alike for every query.
    kHideKeys,  // Where(operand, -inf, scores), alike for every query.
  };
  Kind kind = Kind::kAdd;
  ValueId operand = kNoValue;
  // The scores' axes before the last two, where a Reshape has made them differ from the product's.
  std::optional<Dims> regrouped;
};

struct AttentionScores {
  const Node* product = nullptr;  // MatMul(q, transposed k)
  double scale = 1;
  std::vector<MaskStep> steps;
  std::optional<int64_t> causal_offset;
  bool zero_empty_rows = false;
};

// Nothing else may read the probabilities or any stage of the scores.
std::optional<AttentionScores> match_attention_scores(const Rewriter& r, ValueId probabilities);

// Whether a factor may move across a matrix product and still give NaN and infinity in the same places.
bool is_movable_scale(double scale);

}  // namespace npurt::rewrites
