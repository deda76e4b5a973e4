// How the decision trees of TreeEnsemble are stored. Every kind of split is one comparison of unsigned keys,
// so a step down a tree has no branch, and many walks can be under way at once.
#pragma once

#include <bit>
#include <cstdint>
#include <limits>
#include <span>
#include <string>
#include <type_traits>
#include <vector>

#include "formats/tensor.h"
#include "graph/attributes.h"

namespace npurt {

// In splits, of which a test for equality takes two. Trained trees stay far below it.
inline constexpr int kMaxTreeDepth = 10'000;

template <typename Real>
using TreeKey = std::conditional_t<sizeof(Real) == 4, uint32_t, uint64_t>;

// A key that orders as the numbers do. Neighbouring numbers have neighbouring keys, and the zeros share one.
// A NaN lies below all numbers, or with `nan_is_high` above them.
template <typename Real>
TreeKey<Real> tree_key(Real number, bool nan_is_high) {
  using Key = TreeKey<Real>;
  constexpr int kSignBit = 8 * sizeof(Key) - 1;
  constexpr Key kZero = Key{1} << kSignBit;
  const auto bits = std::bit_cast<Key>(number);
  const Key magnitude = bits & (kZero - 1);
  const Key negative = Key{0} - (bits >> kSignBit);
  const Key key = kZero + ((magnitude ^ negative) - negative);
  const Key nan = Key{0} - Key{magnitude > std::bit_cast<Key>(std::numeric_limits<Real>::infinity())};
  return (key & ~nan) | (nan & (Key{0} - Key{nan_is_high}));
}

inline constexpr int32_t kLeafColumn = -1;

// A split leads to `child`, or to the node after that if its column's key exceeds its value. Both lie further
// on in the same tree, and several splits may lead to them. A leaf is its own child.
template <typename Real>
struct TreeNode {
  TreeKey<Real> value;  // A leaf has its weight's bits here, or the index of its first vote.
  int32_t column;       // Twice the feature, and 1 more if a NaN is high.
  uint32_t child;
};

inline constexpr int32_t kVotedTargets = -1;

// A tree's nodes reach up to the next one's root.
struct TreeHead {
  int32_t root;
  int32_t target;  // That of all its leaves' weights, or kVotedTargets.
};

// A leaf's votes follow each other, by ascending target.
template <typename Real>
struct TreeVote {
  bool is_last() const { return code < 0; }
  int64_t target() const { return is_last() ? ~code : code; }

  std::make_signed_t<TreeKey<Real>> code;
  Real weight;
};

// Nodes and votes are the rows of matrices of this dtype, and heads those of an int32 one.
template <typename Real>
inline constexpr DType kTreeWord = sizeof(Real) == 4 ? DType::kI32 : DType::kI64;

enum class TreeAggregate { kSum, kAverage, kMin, kMax };

TreeAggregate tree_aggregate(const Attributes& attributes);

template <typename Real>
struct TreeTable {
  // Borrows from the inputs of a node that its rule has accepted.
  TreeTable(const Attributes& attributes, std::span<const Tensor> inputs);

  // Fills `depths`, and gives what is wrong with the table. No walk may start unless that is nothing.
  std::string check();

  bool sums() const { return aggregate == TreeAggregate::kSum || aggregate == TreeAggregate::kAverage; }

  // A row's scores are `start()`, until the leaf of each tree has been added in order, and they are finished.
  Real start() const { return sums() ? 0 : std::numeric_limits<Real>::quiet_NaN(); }

  void add_leaf(int64_t tree, TreeKey<Real> value, Real* scores) const {
    if (const int32_t target = heads[tree].target; target != kVotedTargets)
      return add(std::bit_cast<Real>(value), scores[target]);
    const TreeVote<Real>* vote = votes.data() + value;
    for (; !vote->is_last(); ++vote) add(vote->weight, scores[vote->code]);
    add(vote->weight, scores[~vote->code]);
  }

  void finish(Real* scores, int64_t rows) const;

  std::span<const TreeNode<Real>> nodes;
  std::span<const TreeHead> heads;
  std::span<const TreeVote<Real>> votes;
  std::span<const Real> base;
  int64_t features;
  int64_t targets;
  TreeAggregate aggregate;
  std::vector<int32_t> depths;  // Of each tree, in splits.

 private:
  void add(Real weight, Real& score) const {
    if (sums()) {
      score += weight;
    } else if (score != score || (aggregate == TreeAggregate::kMin ? weight < score : weight > score)) {
      score = weight;
    }
  }
};

}  // namespace npurt
