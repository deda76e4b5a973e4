// The cache of a GroupQueryAttention with sliding_window_cache. It has a fixed capacity, and holds each
// item's latest entries from its first row on. When it is full, it drops all that the next query cannot see.
#pragma once

#include "importers/onnx/lowerings/attention/group_query_cache.h"

namespace npurt::onnx {

struct CacheEntries {
  ValueId present;
  ValueId used;  // All that the new tokens see, which for several may be more than a window holds.
};

class GroupQueryWindow {
 public:
  // An empty `past` stands for one with room for just the window, so that a state can start from nothing.
  GroupQueryWindow(Composer& graph, const GroupQueryCache& cache, ValueId past, ValueId tokens,
                   int64_t window);

  CacheEntries extend(ValueId past, ValueId added) const;

  // These are for the scores of the used entries. `bias` has a column for each position.
  ValueId mask(DType dtype) const;
  ValueId columns_of(ValueId bias) const;

 private:
  // The position of the first entry that the cache holds when the items have these lengths.
  ValueId first_held(ValueId lengths) const;
  // For `count` positions from each item's `first` on, their rows in [past, added, a zero].
  ValueId rows_from(ValueId first, ValueId count) const;

  Composer& graph_;
  const GroupQueryCache& cache_;
  int64_t window_;
  ValueId tokens_;
  ValueId held_;  // The rows of the past.
  ValueId capacity_;
  ValueId first_used_;  // [B, 1]
  ValueId used_count_;
  ValueId present_rows_;
  ValueId used_rows_;
};

}  // namespace npurt::onnx
