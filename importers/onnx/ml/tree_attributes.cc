#include "importers/onnx/ml/tree_attributes.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "formats/element.h"
#include "importers/onnx/proto.h"

namespace npurt::onnx {
namespace {

constexpr std::array<std::string_view, 8> kModeNames{"BRANCH_LEQ", "BRANCH_LT",  "BRANCH_GTE", "BRANCH_GT",
                                                     "BRANCH_EQ",  "BRANCH_NEQ", "",           "LEAF"};

template <typename List>
List of_length(const Lowering& node, std::string_view name, List list, size_t length) {
  node.require(list.size() == length, "{} has {} entries, not {}", name, list.size(), length);
  return list;
}

Shape integer_column(const Lowering& node, std::string_view name, size_t length) {
  return of_length(node, name, node.integers(name), length);
}

// What all versions say of each node in the same way.
std::vector<Forest::Node> nodes_with_features(const Lowering& node, const std::vector<double>& values) {
  const Shape features = integer_column(node, "nodes_featureids", values.size());
  const Shape tracks = node.integers("nodes_missing_value_tracks_true");
  node.require(tracks.size() <= values.size(), "nodes_missing_value_tracks_true is longer than the nodes");
  std::vector<Forest::Node> nodes(values.size());
  for (size_t i = 0; i < nodes.size(); ++i)
    nodes[i] = {
        .nan_passes = i < tracks.size() && tracks[i] == 1, .feature = features[i], .value = values[i]};
  return nodes;
}

// Finds a node by the numbers of its tree and of itself.
class NodeIndex {
 public:
  NodeIndex(const Shape& trees, const Shape& ids) {
    for (size_t i = 0; i < trees.size(); ++i) entries_.push_back({trees[i], ids[i], static_cast<int64_t>(i)});
    std::ranges::sort(entries_);
    const auto twice = std::ranges::adjacent_find(
        entries_, [](const Entry& a, const Entry& b) { return a[0] == b[0] && a[1] == b[1]; });
    if (twice != entries_.end())
      fail(ErrorCode::kInvalidModel, "tree {} has two nodes {}", (*twice)[0], (*twice)[1]);
  }

  int64_t find(int64_t tree, int64_t id) const {
    const auto found = std::ranges::lower_bound(entries_, Entry{tree, id, 0});
    if (found == entries_.end() || (*found)[0] != tree || (*found)[1] != id)
      fail(ErrorCode::kInvalidModel, "tree {} has no node {}", tree, id);
    return (*found)[2];
  }

 private:
  using Entry = std::array<int64_t, 3>;
  std::vector<Entry> entries_;
};

// `prefix` starts the attributes' names. Old exporters also give weights to splits, which count for nothing.
void add_votes(const Lowering& node, const std::string& prefix, const NodeIndex& index, Forest& forest) {
  const std::vector<double> weights = reals_or_tensor(node, prefix + "weights");
  const Shape targets = integer_column(node, prefix + "ids", weights.size());
  const Shape trees = integer_column(node, prefix + "treeids", weights.size());
  Shape leaves = integer_column(node, prefix + "nodeids", weights.size());
  for (size_t i = 0; i < leaves.size(); ++i) {
    leaves[i] = index.find(trees[i], leaves[i]);
    if (forest.nodes[leaves[i]].mode == Forest::Mode::kLeaf) ++forest.nodes[leaves[i]].count;
  }
  int64_t total = 0;
  for (Forest::Node& leaf : forest.nodes) leaf.first = total += leaf.count;
  forest.votes.resize(total);
  for (size_t i = leaves.size(); i-- > 0;) {
    Forest::Node& leaf = forest.nodes[leaves[i]];
    if (leaf.mode == Forest::Mode::kLeaf) forest.votes[--leaf.first] = {targets[i], weights[i]};
  }
}

}  // namespace

std::vector<double> reals_or_tensor(const Lowering& node, const std::string& name) {
  const std::string other = name + "_as_tensor";
  std::vector<double> numbers = node.reals(name);
  if (!node.has_attribute(other)) return numbers;
  node.require(numbers.empty(), "both {} and {} are given", name, other);
  return to_doubles(node.tensor(other));
}

Forest numbered_forest(const Lowering& node, const std::string& vote_prefix, int64_t targets) {
  Forest forest{.nodes = nodes_with_features(node, reals_or_tensor(node, "nodes_values")),
                .targets = targets};
  const size_t count = forest.nodes.size();
  const Shape trees = integer_column(node, "nodes_treeids", count);
  const Shape passed = integer_column(node, "nodes_truenodeids", count);
  const Shape failed = integer_column(node, "nodes_falsenodeids", count);
  const std::vector<std::string_view> modes =
      of_length(node, "nodes_modes", node.attribute("nodes_modes").texts, count);
  const NodeIndex index(trees, integer_column(node, "nodes_nodeids", count));
  for (size_t i = 0; i < count; ++i) {
    if (i == 0 || trees[i] != trees[i - 1]) forest.roots.push_back(static_cast<int64_t>(i));
    const auto* mode = std::ranges::find(kModeNames, modes[i]);
    node.require(mode != kModeNames.end() && !mode->empty(), "there is no mode '{}'", modes[i]);
    Forest::Node& entry = forest.nodes[i];
    entry.mode = static_cast<Forest::Mode>(mode - kModeNames.begin());
    if (entry.mode == Forest::Mode::kLeaf) continue;
    entry.passed = index.find(trees[i], passed[i]);
    entry.failed = index.find(trees[i], failed[i]);
  }
  Shape distinct;
  for (const int64_t root : forest.roots) distinct.push_back(trees[root]);
  std::ranges::sort(distinct);
  node.require(std::ranges::adjacent_find(distinct) == distinct.end(),
               "a tree's nodes are not listed together");
  add_votes(node, vote_prefix, index, forest);
  return forest;
}

// The leaves are put behind the splits.
Forest indexed_forest(const Lowering& node) {
  Forest forest{.nodes = nodes_with_features(node, to_doubles(node.tensor("nodes_splits"))),
                .roots = node.integers("tree_roots"),
                .targets = node.integer("n_targets")};
  const int64_t splits = std::ssize(forest.nodes);
  const std::vector<double> weights = to_doubles(node.tensor("leaf_weights"));
  const Shape targets = integer_column(node, "leaf_targetids", weights.size());
  for (const auto& [side, link] :
       {std::pair("true", &Forest::Node::passed), {"false", &Forest::Node::failed}}) {
    const Shape ids = integer_column(node, fmt::format("nodes_{}nodeids", side), splits);
    const Shape is_leaf = integer_column(node, fmt::format("nodes_{}leafs", side), splits);
    for (int64_t i = 0; i < splits; ++i) {
      node.require(ids[i] >= 0 && ids[i] < (is_leaf[i] != 0 ? std::ssize(weights) : splits),
                   "node {} leads to the {} {}, which does not exist", i, is_leaf[i] != 0 ? "leaf" : "node",
                   ids[i]);
      forest.nodes[i].*link = ids[i] + (is_leaf[i] != 0 ? splits : 0);
    }
  }
  for (const int64_t root : forest.roots)
    node.require(root >= 0 && root < splits, "there is no node {}", root);

  if (node.has_attribute("membership_values")) forest.members = to_doubles(node.tensor("membership_values"));
  const Shape modes = of_length(node, "nodes_modes", to_ints(node.tensor("nodes_modes")), splits);
  for (int64_t i = 0, member = 0; i < splits; ++i) {
    node.require(modes[i] >= 0 && modes[i] < static_cast<int64_t>(Forest::Mode::kLeaf), "there is no mode {}",
                 modes[i]);
    Forest::Node& entry = forest.nodes[i];
    entry.mode = static_cast<Forest::Mode>(modes[i]);
    if (entry.mode != Forest::Mode::kMember) continue;
    node.require(member < std::ssize(forest.members), "membership_values has no set for node {}", i);
    entry.first = member;
    while (member < std::ssize(forest.members) && !std::isnan(forest.members[member++])) ++entry.count;
  }
  for (int64_t leaf = 0; leaf < std::ssize(weights); ++leaf) {
    forest.nodes.push_back({.first = leaf, .count = 1});
    forest.votes.push_back({targets[leaf], weights[leaf]});
  }
  return forest;
}

}  // namespace npurt::onnx
