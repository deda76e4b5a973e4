// Decision trees as a model describes them, and how they become the core op's table.
#pragma once

#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

#include "graph/compose/composer.h"

namespace npurt::onnx {

struct Forest {
  // Those of splits have the numbers that TreeEnsemble gives them.
  enum class Mode : uint8_t { kAtMost, kLess, kAtLeast, kGreater, kEqual, kNotEqual, kMember, kLeaf };

  struct Node {
    Mode mode = Mode::kLeaf;
    bool nan_passes = false;
    int64_t feature = 0;
    double value = 0;
    int64_t passed = 0;  // The next node.
    int64_t failed = 0;
    // A set's range of `members`, or a leaf's of `votes`.
    int64_t first = 0;
    int64_t count = 0;
  };

  struct Vote {
    int64_t target;
    double weight;
  };

  std::span<const Vote> votes_of(const Node& leaf) const {
    return std::span(votes).subspan(leaf.first, leaf.count);
  }

  std::vector<Node> nodes;
  std::vector<int64_t> roots;
  std::vector<double> members;
  std::vector<Vote> votes;
  int64_t targets = 1;
};

// The scores of the rows of `x`, which is float32 or float64. `aggregate` is the core op's, and `base` has a
// number for each target, or none. The links, features and targets of `forest` may be anything: one that is
// out of range, or a cycle, is refused.
ValueId forest_scores(compose::Composer& graph, ValueId x, Forest forest, std::string_view aggregate,
                      const std::vector<double>& base = {});

}  // namespace npurt::onnx
