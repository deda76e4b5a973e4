// The sizes of a segment that include its caches' padding: the past's length, and the last size of each input
// that covers the past and the new entries, as a mask does.
#pragma once

#include <optional>
#include <utility>
#include <vector>

#include "graph/graph.h"
#include "graph/sizes/shape_env.h"

namespace npurt {

class PaddedSizes {
 public:
  // `caches` are inputs whose first size is a symbol, and to which a run appends `added` entries.
  PaddedSizes(const Graph& graph, const ShapeEnv& env, const std::vector<ValueId>& caches, const Dim& added);

  // The first is a cache's length.
  const std::vector<int>& symbols() const { return symbols_; }
  // The inputs, by number, that have a padded size and are no caches.
  const std::vector<size_t>& masks() const { return masks_; }

  // By how much a size grows for each entry of padding; empty where that is not one number.
  std::optional<int64_t> rate(const Dim& dim) const;
  bool is_padded(const Dim& dim) const { return rate(dim) != 0; }
  bool any_padded(std::span<const Dim> dims) const;
  bool depends_on(const Dim& dim, int symbol) const;
  // With any padding, given how the padded symbols relate.
  bool are_equal(const Dim& a, const Dim& b) const;
  // Adds those relations as guards.
  void assume_relations(ShapeEnv& env) const;

  // A length below the hinted one at which a sequence alone would get another plan.
  std::optional<int64_t> length_that_fails_a_guard() const;

 private:
  const ShapeEnv& env_;
  std::vector<int> symbols_;
  std::vector<size_t> masks_;
  // Substitutions: the padded symbols in terms of the first, and then also with one entry of padding.
  Dims related_;
  Dims padded_;
  mutable std::vector<std::pair<Dim, std::optional<int64_t>>> rates_;  // A plan has few distinct sizes.
};

}  // namespace npurt
