// The cache of ONNX Runtime's GroupQueryAttention, in which each batch item has a length of its own.
//
// Where every item fills the cache, new keys are concatenated, which a session can do in place. Otherwise
// they are written behind each item's own. An If tells the two apart, so a plan holds only the way that is
// taken.
#pragma once

#include <functional>
#include <vector>

#include "importers/onnx/composer.h"

namespace npurt::onnx {

using BranchBody = std::function<ValueId(Composer&, const std::vector<ValueId>&)>;
// An If whose branches both take `operands`.
ValueId either(Composer& graph, ValueId condition, std::vector<ValueId> operands, const BranchBody& taken,
               const BranchBody& other);

// As GroupQueryCache::mask(). The operands are the queries' positions, the lengths and the number of keys.
ValueId group_query_mask(Composer& graph, const std::vector<ValueId>& operands, DType dtype, bool causal,
                         int64_t window);

class GroupQueryCache {
 public:
  // `last_keys` and `total` are the op's seqlens_k and total_sequence_length; `tokens` counts the new ones,
  // and `new_keys` their keys, of which a layer that shares another's cache has none.
  GroupQueryCache(Composer& graph, ValueId last_keys, ValueId total, ValueId tokens, ValueId new_keys);

  // Of the new tokens, as [B, S].
  ValueId positions() const { return positions_; }
  // Of each item, with the new tokens and without their keys.
  ValueId lengths() const { return lengths_; }
  ValueId starts() const { return starts_; }
  ValueId total() const { return total_; }
  // A bool: whether there are no earlier tokens.
  ValueId is_first_prompt() const { return is_first_prompt_; }
  // `past` [B, heads, P, D] with `added` [B, heads, S, D] in its place, and then zeros up to max(P, total).
  ValueId present(ValueId past, ValueId added) const;
  // The part of that in which any item has keys.
  ValueId used(ValueId present) const { return graph_.first(present, 2, total_); }

  // These are added to the scores. With `causal`, a query sees no later key and, for a positive `window`,
  // only that many keys.
  ValueId mask(DType dtype, bool causal, int64_t window) const;
  // What remains to hide once causal attention, if any, is aligned to the last key: often nothing.
  ValueId padding_mask(DType dtype, bool causal) const;

 private:
  Composer& graph_;
  ValueId total_;
  ValueId lengths_;
  ValueId starts_;
  ValueId positions_;
  ValueId is_first_prompt_;
  ValueId is_full_;  // Whether every length is the total. It is the same node for all layers.
};

}  // namespace npurt::onnx
