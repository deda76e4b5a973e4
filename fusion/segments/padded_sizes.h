// The sizes of a segment that include its caches' padding: the past's length, and the last size of each input
// that covers the past and the new entries, as a mask does.
#pragma once

#include <optional>
#include <vector>

#include "graph/graph.h"
#include "graph/sizes/shape_env.h"

namespace npurt {

class PaddedSizes {
 public:
  // `caches` are inputs whose first size is a symbol, and to which a run appends `added` entries.
  PaddedSizes(const Graph& graph, const ShapeEnv& env, const std::vector<ValueId>& caches, Dim added);

  // The first is a cache's length.
  const std::vector<int>& symbols() const { return symbols_; }
  // The inputs, by number, that have a padded size and are no caches.
  const std::vector<size_t>& masks() const { return masks_; }

  // By how much a size grows for each entry of padding; empty where that is not one number.
  std::optional<int64_t> rate(const Dim& dim) const;
  bool is_padded(const Dim& dim) const { return rate(dim) != 0; }
  bool any_padded(std::span<const Dim> dims) const;
  // With any padding, given how the padded symbols relate.
  bool are_equal(const Dim& a, const Dim& b) const;
  // Adds those relations as guards.
  void assume_relations(ShapeEnv& env) const;

  // A length below the hinted one at which a sequence alone would get another plan.
  std::optional<int64_t> length_that_fails_a_guard() const;

 private:
  Shape padded(Shape symbols, int64_t padding) const;
  // What the padded symbol is, in terms of the first.
  Dim relation(int symbol) const;

  const ShapeEnv& env_;
  Dim added_;
  std::vector<int> symbols_;
  size_t cache_symbols_ = 0;
  std::vector<size_t> masks_;
  // Sizes are compared on these values of the symbols: the hints and others, each with several paddings.
  std::vector<Shape> samples_;
};

}  // namespace npurt
