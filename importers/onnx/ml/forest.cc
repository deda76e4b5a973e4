#include "importers/onnx/ml/forest.h"

#include <algorithm>
#include <cmath>
#include <string>
#include <unordered_map>

#include "formats/element.h"
#include "graph/ops/ml/tree_table.h"

namespace npurt::onnx {
namespace {

using Mode = Forest::Mode;

constexpr int64_t kMostIndices = int64_t{1} << 30;  // Of features, targets and stored nodes.
// Trees may share nodes, which each then stores. A small file must not ask for the square of its size.
constexpr int64_t kMostCopies = 16;

// Lists the nodes below a root, each once and after its children. It has a stack of its own, as a hostile
// tree is as deep as it is large.
class PostOrder {
 public:
  explicit PostOrder(const Forest& forest)
      : forest_(forest),
        states_(forest.nodes.size()),
        budget_(kMostCopies * (std::ssize(forest.nodes) + std::ssize(forest.members) +
                               std::ssize(forest.votes) + std::ssize(forest.roots))) {}

  const std::vector<int64_t>& from(int64_t root) {
    for (const int64_t at : order_) states_[at] = State::kNew;
    order_.clear();
    for (push(root); !stack_.empty();) {
      const int64_t at = stack_.back();
      const Forest::Node& node = forest_.nodes[at];
      if (states_[at] == State::kNew) {
        states_[at] = State::kOpen;
        if (node.mode == Mode::kLeaf) continue;
        push(node.passed);
        push(node.failed);
        continue;
      }
      stack_.pop_back();
      if (states_[at] == State::kListed) continue;
      states_[at] = State::kListed;
      order_.push_back(at);
      if ((budget_ -= 1 + node.count) < 0) {
        fail(ErrorCode::kUnsupported, "the trees share their nodes more than {} times; give each its own",
             kMostCopies);
      }
    }
    return order_;
  }

 private:
  enum class State : uint8_t { kNew, kOpen, kListed };

  void push(int64_t at) {
    if (at < 0 || at >= std::ssize(states_))
      fail(ErrorCode::kInvalidModel, "a tree leads to a node that does not exist");
    if (states_[at] == State::kOpen) fail(ErrorCode::kInvalidModel, "a tree has a cycle");
    stack_.push_back(at);
  }

  const Forest& forest_;
  std::vector<State> states_;
  std::vector<int64_t> stack_;
  std::vector<int64_t> order_;
  int64_t budget_;
};

// LightGBM's exporter writes a test for a set of categories as a chain of tests for equality, each with its
// own copy of the subtree for those that pass. This makes it one test again.
class ChainMerger {
 public:
  explicit ChainMerger(Forest& forest)
      : forest_(forest), kinds_(forest.nodes.size()), parents_(forest.nodes.size()) {}

  void run() {
    PostOrder order(forest_);
    std::vector<int64_t> tests;
    for (const int64_t root : forest_.roots) {
      std::unordered_map<std::string, int64_t> kinds;
      for (const int64_t at : order.from(root)) {
        const Forest::Node& node = forest_.nodes[at];
        kinds_[at] = kinds.try_emplace(description(node), at).first->second;
        if (node.mode == Mode::kLeaf) continue;
        ++parents_[node.passed];
        ++parents_[node.failed];
        if (node.mode == Mode::kEqual) tests.push_back(at);
      }
      ++parents_[root];
    }
    std::for_each(tests.rbegin(), tests.rend(), [&](int64_t at) { absorb_chain(forest_.nodes[at]); });
  }

 private:
  // Equal for subtrees that are.
  std::string description(const Forest::Node& node) const {
    std::string text;
    const auto append = [&](const auto&... fields) {
      (text.append(reinterpret_cast<const char*>(&fields), sizeof(fields)), ...);
    };
    append(node.mode);
    if (node.mode == Mode::kLeaf) {
      for (const Forest::Vote& vote : forest_.votes_of(node)) append(vote);
    } else {
      append(node.nan_passes, node.feature, node.value, node.first, node.count, kinds_[node.passed],
             kinds_[node.failed]);
    }
    return text;
  }

  void absorb_chain(Forest::Node& head) {
    if (head.mode != Mode::kEqual) return;
    head.mode = Mode::kMember;
    head.first = std::ssize(forest_.members);
    forest_.members.push_back(head.value);
    while (parents_[head.failed] == 1) {
      Forest::Node& next = forest_.nodes[head.failed];
      if (next.mode != Mode::kEqual || next.feature != head.feature ||
          kinds_[next.passed] != kinds_[head.passed])
        break;
      forest_.members.push_back(next.value);
      head.nan_passes |= next.nan_passes;
      head.failed = next.failed;
      next = {};  // Nothing leads there now.
    }
    head.count = std::ssize(forest_.members) - head.first;
  }

  Forest& forest_;
  std::vector<int64_t> kinds_;  // For each node, one that has the same subtree.
  std::vector<int64_t> parents_;
};

template <typename Real>
class TreePacker {
  using Key = TreeKey<Real>;
  using Stored = TreeNode<Real>;

 public:
  TreePacker(const Forest& forest, bool sums) : forest_(forest), sums_(sums), packed_(forest.nodes.size()) {
    PostOrder order(forest);
    for (const int64_t root : forest.roots) add_tree(order.from(root));
  }

  std::vector<Tensor> tables() const {
    return {Tensor{}, matrix(kTreeWord<Real>, nodes_), matrix(DType::kI32, heads_),
            votes_.empty() ? Tensor{} : matrix(kTreeWord<Real>, votes_)};
  }
  int64_t features() const { return features_; }

 private:
  template <typename Row>
  static Tensor matrix(DType word, const std::vector<Row>& rows) {
    return Tensor::of(word, {std::ssize(rows), int64_t{sizeof(Row)} / byte_size(word, 1)}, rows);
  }

  // Children are stored first, and the tree is then turned round. That keeps each subtree in one piece.
  void add_tree(const std::vector<int64_t>& order) {
    const size_t root = nodes_.size();
    const int32_t target = only_target(order);
    for (const int64_t at : order) {
      const Forest::Node& node = forest_.nodes[at];
      packed_[at] = node.mode == Mode::kLeaf ? leaf(node, target) : split(node);
    }
    nodes_.push_back(packed_[order.back()]);
    if (std::ssize(nodes_) > kMostIndices) fail(ErrorCode::kUnsupported, "the trees have over 2^30 nodes");
    std::reverse(nodes_.begin() + root, nodes_.end());
    for (size_t at = root; at < nodes_.size(); ++at) {
      Stored& node = nodes_[at];
      node.child = node.column == kLeafColumn ? at : root + (nodes_.size() - 1 - node.child);
    }
    heads_.push_back({static_cast<int32_t>(root), target});
  }

  int32_t only_target(const std::vector<int64_t>& order) const {
    std::optional<int64_t> target;
    for (const int64_t at : order) {
      if (forest_.nodes[at].mode != Mode::kLeaf) continue;
      for (const Forest::Vote& vote : forest_.votes_of(forest_.nodes[at])) {
        if (vote.target != target.value_or(vote.target) || forest_.nodes[at].count > 1) return kVotedTargets;
        target = vote.target;
      }
    }
    return static_cast<int32_t>(target.value_or(0));
  }

  Stored leaf(const Forest::Node& node, int32_t target) {
    const Real no_weight = sums_ ? 0 : std::numeric_limits<Real>::quiet_NaN();
    if (target != kVotedTargets) {
      const Real weight = node.count == 0 ? no_weight : static_cast<Real>(forest_.votes_of(node)[0].weight);
      return {std::bit_cast<Key>(weight), kLeafColumn, 0};
    }
    // Most leaves of a forest have one class, and zeros for the others.
    const size_t first = votes_.size();
    for (const Forest::Vote& vote : forest_.votes_of(node)) {
      if (!sums_ || vote.weight != 0)
        votes_.push_back({static_cast<int32_t>(vote.target), static_cast<Real>(vote.weight)});
    }
    if (votes_.size() == first) votes_.push_back({0, no_weight});
    votes_.back().code = ~votes_.back().code;
    return {static_cast<Key>(first), kLeafColumn, 0};
  }

  // The key of the greatest number that is at most `value`, or below it. None compares with a NaN.
  static Key key_up_to(double value, bool inclusive) {
    const auto rounded = static_cast<Real>(value);
    const bool overshoots = inclusive ? rounded > value : rounded >= value;
    return tree_key(rounded, false) - (overshoots ? 1 : 0);
  }

  Stored split(const Forest::Node& node) {
    if (node.feature < 0 || node.feature >= kMostIndices)
      fail(ErrorCode::kInvalidModel, "a tree reads the feature {}", node.feature);
    features_ = std::max(features_, node.feature + 1);
    const Stored passed = packed_[node.passed];
    const Stored failed = packed_[node.failed];
    if (node.mode == Mode::kMember) {
      return test_members(node.feature, std::span(forest_.members).subspan(node.first, node.count),
                          node.nan_passes, passed, failed);
    }
    if (node.mode == Mode::kNotEqual)
      return test_members(node.feature, {&node.value, 1}, false, failed, passed);
    if (node.mode == Mode::kEqual || std::isnan(node.value))
      return test_members(node.feature, {&node.value, 1}, node.nan_passes, passed, failed);
    const Key bound = key_up_to(node.value, node.mode == Mode::kAtMost || node.mode == Mode::kGreater);
    if (node.mode == Mode::kAtMost || node.mode == Mode::kLess)
      return compare(node.feature, bound, !node.nan_passes, passed, failed);
    return compare(node.feature, bound, node.nan_passes, failed, passed);
  }

  Stored compare(int64_t feature, Key bound, bool nan_is_high, Stored low, Stored high) {
    nodes_.push_back(high);
    nodes_.push_back(low);
    return {bound, static_cast<int32_t>(2 * feature + (nan_is_high ? 1 : 0)),
            static_cast<uint32_t>(nodes_.size() - 1)};
  }

  // The members cut the keys into stretches that lie outside the set and inside it by turns.
  Stored test_members(int64_t feature, std::span<const double> members, bool nan_is_inside, Stored inside,
                      Stored outside) {
    std::vector<Key> keys;
    for (const double member : members) {
      if (static_cast<Real>(member) == member) keys.push_back(key_up_to(member, true));
    }
    std::ranges::sort(keys);
    std::vector<Key> ends;
    for (const Key key : keys) {
      if (ends.empty() || ends.back() < key - 1) ends.insert(ends.end(), {key - 1, key});
      ends.back() = key;
    }
    // Above infinity lies only a high NaN.
    if (ends.empty()) ends.push_back(tree_key(std::numeric_limits<Real>::infinity(), false));
    const size_t nan_stretch = nan_is_inside ? 1 : 0;
    const auto search = [&](const auto& self, size_t first, size_t last) -> Stored {
      if (first == last) return first % 2 == 1 ? inside : outside;
      const size_t middle = (first + last) / 2;
      const Stored high = self(self, middle + 1, last);
      return compare(feature, ends[middle], nan_stretch > middle, self(self, first, middle), high);
    };
    return search(search, 0, ends.size());
  }

  const Forest& forest_;
  bool sums_;
  std::vector<Stored> packed_;  // For each of the forest's nodes.
  std::vector<Stored> nodes_;
  std::vector<TreeHead> heads_;
  std::vector<TreeVote<Real>> votes_;
  int64_t features_ = 1;
};

// Sorts each leaf's votes by target, and leaves it one for each.
void order_votes(Forest& forest, std::string_view aggregate) {
  for (Forest::Node& node : forest.nodes) {
    if (node.mode != Mode::kLeaf) continue;
    const std::span votes = std::span(forest.votes).subspan(node.first, node.count);
    std::ranges::sort(votes, {}, &Forest::Vote::target);
    node.count = 0;
    for (const Forest::Vote vote : votes) {
      if (vote.target < 0 || vote.target >= forest.targets)
        fail(ErrorCode::kInvalidModel, "a leaf has the target {}, of {}", vote.target, forest.targets);
      if (node.count == 0 || votes[node.count - 1].target != vote.target) {
        votes[node.count++] = vote;
        continue;
      }
      double& weight = votes[node.count - 1].weight;
      weight = aggregate == "min"   ? std::min(weight, vote.weight)
               : aggregate == "max" ? std::max(weight, vote.weight)
                                    : weight + vote.weight;
    }
  }
}

template <typename Real>
std::vector<Tensor> packed_tables(const Forest& forest, Attributes& attributes) {
  const TreeAggregate aggregate = tree_aggregate(attributes);
  const TreePacker<Real> packer(forest,
                                aggregate == TreeAggregate::kSum || aggregate == TreeAggregate::kAverage);
  attributes.set("features", packer.features());
  std::vector<Tensor> tables = packer.tables();
  if (const std::string problem = TreeTable<Real>(attributes, tables).check(); !problem.empty())
    fail(ErrorCode::kUnsupported, "{}", problem);
  return tables;
}

}  // namespace

ValueId forest_scores(compose::Composer& graph, ValueId x, Forest forest, std::string_view aggregate,
                      const std::vector<double>& base) {
  graph.require(!forest.roots.empty(), "there is no tree");
  graph.require(forest.targets >= 1 && forest.targets <= kMostIndices, "there cannot be {} targets",
                forest.targets);
  order_votes(forest, aggregate);
  if (std::ranges::count(forest.nodes, Mode::kEqual, &Forest::Node::mode) > 0) ChainMerger(forest).run();

  const DType dtype = graph.dtype(x);
  Attributes attributes{{"aggregate", std::string(aggregate)}, {"targets", forest.targets}};
  const std::vector<Tensor> tables =
      (dtype == DType::kF32 ? packed_tables<float> : packed_tables<double>)(forest, attributes);
  std::vector<ValueId> inputs{x};
  for (const Tensor& table : std::span(tables).subspan(1))
    inputs.push_back(table.data == nullptr ? kNoValue : graph.constant(table));
  if (!base.empty()) inputs.push_back(graph.constant(from_doubles(dtype, {std::ssize(base)}, base)));
  return graph.add("TreeEnsemble", std::move(inputs), std::move(attributes));
}

}  // namespace npurt::onnx
