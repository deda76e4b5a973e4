// The sizes of a segment that include its slots' padding: the past's length, and the last size of each input
// that is longer than that, as a mask is.
#pragma once

#include <optional>
#include <vector>

#include "graph/graph.h"
#include "graph/sizes/shape_env.h"

namespace npurt {

class PaddedSizes {
 public:
  // `caches` are inputs whose first size is a symbol, with the slots' capacity as its hint.
  PaddedSizes(const Graph& graph, const ShapeEnv& env, const std::vector<ValueId>& caches);

  // By how much a size grows for each entry of padding; empty where that is not one number.
  std::optional<int64_t> rate(const Dim& dim) const;
  bool is_padded(const Dim& dim) const { return rate(dim) != 0; }
  bool any_padded(std::span<const Dim> dims) const;

  // A length up to the capacity at which a sequence alone would get another plan.
  std::optional<int64_t> length_that_fails_a_guard() const;

 private:
  // The symbols' values for a sequence of that length alone.
  Shape at_length(int64_t length) const;

  const ShapeEnv& env_;
  int64_t capacity_ = 0;
  std::vector<bool> is_padded_;  // For each symbol.
};

}  // namespace npurt
