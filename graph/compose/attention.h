// Attention: heads, masks and scales around the core op, and its steps where that op will not do.
#pragma once

#include "graph/compose/softmax.h"

namespace npurt::compose {

// [B, S, heads D] -> [B, S, heads, D]
ValueId split_hidden(Composer& graph, ValueId x, int64_t heads);
// [B, S, heads D] -> [B, heads, S, D], and back.
ValueId split_heads(Composer& graph, ValueId x, int64_t heads);
ValueId merge_heads(Composer& graph, ValueId x);

// The size of an axis, read from a model's input where one provably has it. Whatever each layer computes from
// it is then the same, and is merged.
ValueId shared_size(Composer& graph, ValueId x, int64_t axis);

// What to add to the scores, in their dtype. A mask of bools gives `penalty` where it is false, and any other
// is added as it is.
ValueId additive_mask(Composer& graph, ValueId mask, DType dtype, double penalty = kHidden);

// The operands of the core op, gathered step by step. All are [B, heads, S, D] but the additive mask.
struct AttentionParts {
  Composer& graph;
  ValueId q, k, v;
  ValueId mask = kNoValue;
  ValueId past_keys = kNoValue;
  bool ends_together = false;  // Whether the last query surely belongs to the last key.
  bool mask_selects = false;   // Whether the mask hides even a key whose score is NaN or infinite.

  // Refuses operands that agree only by broadcasting.
  void check_operands();
  // Refuses a bias that is not [B or 1, heads or 1, queries, keys].
  void add_bias(ValueId bias);
  // Puts earlier keys and values before the new ones.
  void prepend_past(ValueId keys, ValueId values);
  void add_mask(ValueId addend);
  // Adds `penalty` to the scores wherever the bool `visible` is false.
  void hide_unless(ValueId visible, double penalty = kHidden);
  // Which keys lie before each batch item's entry in `ends` [B], as bools [B, 1, 1, keys].
  ValueId keys_before(ValueId ends) const;
  // Where the queries stand among the keys, as [queries, 1].
  ValueId query_positions() const;
  // The bools that compare each key's position with `bounds`.
  ValueId keys_that_are(std::string_view comparison, ValueId bounds) const;
  // Masks for each query the new keys after its own.
  void hide_future();
  // The given scale, or else 1 / sqrt(D). Where D is open, q is scaled here and the result is 1.
  double settle_scale(std::optional<double> given);

  // With `zero_masked_rows`, a query that sees no key gives zeros, and not NaN.
  ValueId attend(std::optional<double> scale, bool causal, bool zero_masked_rows);

  // What the core op does not offer.
  struct Extras {
    double soft_cap = 0;
    ValueId sinks = kNoValue;  // One more score for each row, whose share of the probability is dropped.
    bool softmax_in_double = false;
  };
  // All are [B, heads, queries, keys] but the result.
  struct Stages {
    ValueId scaled, capped, masked, probabilities, result;
  };
  // As attend() with `zero_masked_rows`, but spelled out. Only the mask hides keys.
  Stages attend_in_steps(std::optional<double> scale, const Extras& extras);
};

}  // namespace npurt::compose
