#include "graph/ops/ml/tree_table.h"

#include <algorithm>
#include <cmath>

#include "graph/ops/operand_checks.h"

namespace npurt {
namespace {

template <typename Row>
std::span<const Row> table_rows(std::span<const Tensor> inputs, size_t input) {
  if (input >= inputs.size() || inputs[input].data == nullptr) return {};
  return {inputs[input].as<const Row>(), static_cast<size_t>(inputs[input].shape[0])};
}

template <typename Real>
std::string problem_with_votes(const TreeTable<Real>& table) {
  int64_t least = 0;
  for (const TreeVote<Real>& vote : table.votes) {
    if (vote.target() < least || vote.target() >= table.targets)
      return fmt::format("a vote's target {} is out of order or of range", vote.target());
    least = vote.is_last() ? 0 : vote.target() + 1;
  }
  return least == 0 ? "" : "the last leaf's votes have no end";
}

// Fills `heights` with that of each of the tree's nodes.
template <typename Real>
std::string_view problem_with_tree(const TreeTable<Real>& table, TreeHead head, int64_t end,
                                   std::vector<int32_t>& heights) {
  if (head.root < 0 || head.root >= end || end > std::ssize(table.nodes))
    return "its root is out of order or of range";
  if (head.target < kVotedTargets || head.target >= table.targets) return "its target is out of range";
  heights.assign(end - head.root, 0);
  for (int64_t at = end - 1; at >= head.root; --at) {
    const TreeNode<Real>& node = table.nodes[at];
    const int64_t child = node.child;
    if (node.column == kLeafColumn) {
      if (child != at) return "a leaf has a child";
      if (head.target == kVotedTargets && node.value >= table.votes.size())
        return "a leaf's votes are out of range";
      continue;
    }
    if (node.column < 0 || node.column / 2 >= table.features) return "a split's feature is out of range";
    if (child <= at || child + 1 >= end) return "a split leads backwards, or out of the tree";
    heights[at - head.root] = 1 + std::max(heights[child - head.root], heights[child + 1 - head.root]);
  }
  return {};
}

}  // namespace

TreeAggregate tree_aggregate(const Attributes& attributes) {
  return static_cast<TreeAggregate>(choose(attributes, "aggregate", {"sum", "average", "min", "max"}));
}

template <typename Real>
TreeTable<Real>::TreeTable(const Attributes& attributes, std::span<const Tensor> inputs)
    : nodes(table_rows<TreeNode<Real>>(inputs, 1)),
      heads(table_rows<TreeHead>(inputs, 2)),
      votes(table_rows<TreeVote<Real>>(inputs, 3)),
      base(table_rows<Real>(inputs, 4)),
      features(attributes.integer("features")),
      targets(attributes.integer("targets")),
      aggregate(tree_aggregate(attributes)) {}

template <typename Real>
std::string TreeTable<Real>::check() {
  if (heads.empty()) return "there is no tree";
  std::vector<int32_t> heights;
  depths.resize(heads.size());
  for (size_t tree = 0; tree < heads.size(); ++tree) {
    const int64_t end = tree + 1 < heads.size() ? heads[tree + 1].root : std::ssize(nodes);
    if (const std::string_view problem = problem_with_tree(*this, heads[tree], end, heights);
        !problem.empty())
      return fmt::format("tree {} is damaged: {}", tree, problem);
    depths[tree] = heights[0];
    if (depths[tree] > kMaxTreeDepth) return fmt::format("tree {} is more than {} deep", tree, kMaxTreeDepth);
  }
  return problem_with_votes(*this);
}

template <typename Real>
void TreeTable<Real>::finish(Real* scores, int64_t rows) const {
  const std::span all(scores, rows * targets);
  if (!sums())
    std::ranges::replace_if(
        all, [](Real score) { return std::isnan(score); }, Real{0});
  if (aggregate == TreeAggregate::kAverage) {
    for (Real& score : all) score /= static_cast<Real>(heads.size());
  }
  for (int64_t row = 0; row < rows && !base.empty(); ++row) {
    for (int64_t target = 0; target < targets; ++target) scores[row * targets + target] += base[target];
  }
}

template struct TreeTable<float>;
template struct TreeTable<double>;

}  // namespace npurt
