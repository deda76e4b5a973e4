// TreeEnsemble. A step down a tree is two loads that wait for each other, and a branch would be mispredicted
// half of the time. So several walks take their steps in turn, without branches: those of one row through a
// group of trees or, where there are few trees, those of several rows through one. The walks are scalar, as a
// gather instruction loads no faster.
#include <algorithm>
#include <array>
#include <numeric>
#include <span>
#include <utility>

#include "backends/cpu/kernels.h"
#include "backends/cpu/work_sharing.h"
#include "base/error.h"
#include "graph/ops/ml/tree_table.h"

namespace npurt::cpu {
namespace {

// As many as hide a step's latency, and still have a register each.
constexpr int kWalks = 8;
// Those of several rows stay in memory, and take longer. That pays where a group would be half
// empty.
constexpr int64_t kRowWalks = 64;
constexpr int64_t kFewTrees = 4;
// Then those that have ended drop out. Doing that in each step measured twice as slow.
constexpr int kLevelsPerRound = 6;
// A block of rows goes through one group after another. Its keys stay in the first-level cache, unless the
// groups are larger than that, and are worth loading for more rows.
constexpr int64_t kLeastBlockBytes = 16 << 10;
constexpr int64_t kMostBlockBytes = 256 << 10;
// Making the keys of so many features beforehand costs what it saves in one step.
constexpr int64_t kKeyedFeaturesPerStep = 3;
// The compiler makes vectors of so many keys.
constexpr int64_t kKeyChunk = 4;

// The lanes beyond its trees repeat the last one.
struct TreeGroup {
  std::array<uint32_t, kWalks> roots;
  int32_t depth;
  int32_t target;  // If it is full, and all its weights are summed into one. Else negative.
};

// What all sessions and sizes of a plan share.
template <typename Real>
struct CheckedTrees {
  CheckedTrees(const Attributes& attributes, std::span<const Tensor> inputs)
      : table(attributes, inputs), problem(table.check()) {
    if (!problem.empty()) return;
    const int64_t trees = std::ssize(table.heads);
    steps = std::accumulate(table.depths.begin(), table.depths.end(), trees);
    for (int64_t first = 0; first < trees; first += kWalks) {
      TreeGroup group{.target = table.sums() && first + kWalks <= trees ? table.heads[first].target : -1};
      for (int lane = 0; lane < kWalks; ++lane) {
        const int64_t tree = std::min(first + lane, trees - 1);
        group.roots[lane] = table.heads[tree].root;
        group.depth = std::max(group.depth, table.depths[tree]);
        if (table.heads[tree].target != group.target) group.target = -1;
      }
      groups.push_back(group);
    }
  }

  TreeTable<Real> table;
  std::string problem;
  std::vector<TreeGroup> groups;
  int64_t steps = 0;  // The most that a row takes.
};

template <typename Real>
const CheckedTrees<Real>& checked_trees(const PreparedStep& step) {
  const Node& node = step.node();
  std::call_once(step.analyzed, [&] {
    std::vector<Tensor> inputs(node.inputs.size());
    for (size_t i = 1; i < inputs.size(); ++i) {
      if (node.inputs[i] != kNoValue) inputs[i] = to_plain(*step.plan.graph.values[node.inputs[i]].constant);
    }
    using Held = std::pair<std::vector<Tensor>, CheckedTrees<Real>>;
    const auto held = std::make_shared<Held>(inputs, CheckedTrees<Real>(node.attributes, inputs));
    step.analysis = std::shared_ptr<const void>(held, &held->second);
  });
  const auto& trees = *static_cast<const CheckedTrees<Real>*>(step.analysis.get());
  if (!trees.problem.empty()) fail(ErrorCode::kInvalidModel, "{}: {}", node_label(node), trees.problem);
  return trees;
}

// The two forms of a row. In both, a leaf's column has the key 0, so that a walk stays on its leaf.

template <typename Real>
struct KeyedRow {
  static constexpr int kRun = 2;  // The steps that a walk in memory takes at a time.
  KeyedRow after(int64_t elements) const { return {keys + elements}; }
  TreeKey<Real> key(int64_t column) const { return keys[column]; }
  void prefetch(int64_t /*column*/) const {}

  const TreeKey<Real>* keys;
};

template <typename Real>
struct PlainRow {
  static constexpr int kRun = 1;  // Each step waits for a prefetch.
  PlainRow after(int64_t elements) const { return {features + elements}; }
  TreeKey<Real> key(int64_t column) const {
    const int64_t on_split = ~(column >> 63);
    return tree_key(features[(column & on_split) >> 1], (column & 1) != 0) &
           static_cast<TreeKey<Real>>(on_split);
  }
  void prefetch(int64_t column) const { __builtin_prefetch(features + (std::max<int64_t>(column, 0) >> 1)); }

  const Real* features;
};

template <typename Real>
void make_keys(const Real* __restrict features, int64_t count, TreeKey<Real>* __restrict keys) {
  const auto make = [&](int64_t i) {
    keys[2 * i] = tree_key(features[i], false);
    keys[2 * i + 1] = tree_key(features[i], true);
  };
  keys[kLeafColumn] = 0;
  int64_t first = 0;
  for (; first + kKeyChunk <= count; first += kKeyChunk) {
    for (int64_t i = 0; i < kKeyChunk; ++i) make(first + i);
  }
  for (; first < count; ++first) make(first);
}

template <typename Real, typename Row>
size_t next_place(const TreeNode<Real>& node, Row row) {
  return size_t{node.child} + size_t{node.value < row.key(node.column)};
}

template <typename Real>
class BoundTreeEnsemble : public BoundKernel {
  using Key = TreeKey<Real>;

 public:
  BoundTreeEnsemble(const PreparedStep& step, const BindContext& context)
      : trees_(checked_trees<Real>(step)),
        table_(trees_.table),
        x_(step.input(0, context)),
        output_(step.node().outputs[0]),
        rows_(x_.sizes[0]),
        tree_count_(std::ssize(table_.heads)),
        is_keyed_(table_.features <= kKeyedFeaturesPerStep * trees_.steps),
        walks_rows_(rows_ >= kWalks && tree_count_ <= kFewTrees),
        stride_(is_keyed_ ? 2 * table_.features + 1 : x_.sizes[1]),
        work_(Workload::mapped(saturated_steps())),
        shares_trees_(rows_ < context.threads && tree_count_ > kWalks && !work_.is_serial()) {
    const int64_t group_bytes = static_cast<int64_t>(table_.nodes.size_bytes() / trees_.groups.size());
    const int64_t block_bytes = std::clamp(group_bytes, kLeastBlockBytes, kMostBlockBytes);
    const int64_t row_bytes = (stride_ + table_.targets) * int64_t{sizeof(Key)};
    block_rows_ = std::min(rows_, round_up(ceil_div(block_bytes, row_bytes), walks_rows_ ? kRowWalks : 1));
    if (is_keyed_) scratch_bytes = block_rows_ * stride_ * int64_t{sizeof(Key)};
    if (shares_trees_) {
      workspace_bytes = rows_ * tree_count_ * int64_t{sizeof(Key)};
      work_ = work_.at_most(context.threads);
    } else {
      work_ = work_.at_most(std::max<int64_t>(context.threads, ceil_div(rows_, block_rows_)));
    }
  }

  void run(const RunContext& context) override {
    const Real* x = x_.data<Real>(context.buffers);
    auto* y = reinterpret_cast<Real*>(context.buffers[output_]);
    if (shares_trees_) return share_trees(context, x, y);
    share_ranges(context, rows_, work_, [&](Range range, std::byte* scratch) {
      for (int64_t first = range.begin; first < range.end; first += block_rows_) {
        const int64_t rows = std::min(block_rows_, range.end - first);
        Real* scores = y + first * table_.targets;
        std::fill_n(scores, rows * table_.targets, table_.start());
        with_rows(x + first * x_.sizes[1], rows, scratch, [&](auto row) {
          walks_rows_ ? walk_rows_together(row, rows, scores) : walk_trees_together(row, rows, scores);
        });
        table_.finish(scores, rows);
      }
    });
  }

 private:
  int64_t saturated_steps() const {
    constexpr int64_t kPlenty = int64_t{1} << 30;
    return std::min(rows_, kPlenty) * std::min(trees_.steps, kPlenty);
  }

  // Calls `body` with the first of the rows, in the form that the walks read.
  template <typename Body>
  void with_rows(const Real* x, int64_t rows, std::byte* scratch, Body body) const {
    if (!is_keyed_) return body(PlainRow<Real>{x});
    Key* keys = reinterpret_cast<Key*>(scratch) - kLeafColumn;
    for (int64_t row = 0; row < rows; ++row)
      make_keys(x + row * x_.sizes[1], table_.features, keys + row * stride_);
    body(KeyedRow<Real>{keys});
  }

  template <typename Row>
  [[gnu::always_inline]] std::array<Key, kWalks> leaves_of(const TreeGroup& group, Row row) const {
    const TreeNode<Real>* nodes = table_.nodes.data();
    std::array<size_t, kWalks> places;
#pragma GCC unroll 8
    for (int lane = 0; lane < kWalks; ++lane) places[lane] = group.roots[lane];
    size_t last_total = 0;
    for (int32_t level = 0; level < group.depth; ++level) {
      size_t total = 0;
#pragma GCC unroll 8
      for (size_t& place : places) {
        place = next_place(nodes[place], row);
        total += place;
      }
      // A walk only goes forwards, so all stand on leaves now.
      if (total == last_total) break;
      last_total = total;
    }
    std::array<Key, kWalks> leaves;
#pragma GCC unroll 8
    for (int lane = 0; lane < kWalks; ++lane) leaves[lane] = nodes[places[lane]].value;
    return leaves;
  }

  // The leaves are those of the group that starts with tree `first`.
  [[gnu::always_inline]] void add_leaves(const TreeGroup& group, int64_t first, const Key* leaves,
                                         Real* scores) const {
    if (group.target >= 0) {
      Real sum = scores[group.target];
#pragma GCC unroll 8
      for (int lane = 0; lane < kWalks; ++lane) sum += std::bit_cast<Real>(leaves[lane]);
      scores[group.target] = sum;
      return;
    }
    const int64_t count = std::min<int64_t>(kWalks, tree_count_ - first);
    for (int64_t lane = 0; lane < count; ++lane) table_.add_leaf(first + lane, leaves[lane], scores);
  }

  template <typename Row>
  [[gnu::noinline]] void walk_trees_together(Row first_row, int64_t rows, Real* scores) const {
    for (int64_t first = 0; first < tree_count_; first += kWalks) {
      const TreeGroup& group = trees_.groups[first / kWalks];
      for (int64_t row = 0; row < rows; ++row) {
        const std::array<Key, kWalks> leaves = leaves_of(group, first_row.after(row * stride_));
        add_leaves(group, first, leaves.data(), scores + row * table_.targets);
      }
    }
  }

  template <typename Row>
  [[gnu::noinline]] void walk_rows_together(Row first_row, int64_t rows, Real* scores) const {
    for (int64_t tree = 0; tree < tree_count_; ++tree) {
      for (int64_t first = 0; first < rows; first += kRowWalks) {
        const int64_t count = std::min(kRowWalks, rows - first);
        std::array<Key, kRowWalks> leaves;
        find_leaves(table_.heads[tree].root, first_row.after(first * stride_), count, leaves.data());
        for (int64_t row = 0; row < count; ++row)
          table_.add_leaf(tree, leaves[row], scores + (first + row) * table_.targets);
      }
    }
  }

  template <typename Row>
  void find_leaves(uint32_t root, Row first_row, int64_t rows, Key* leaves) const {
    struct RowWalk {
      Row row;
      uint32_t place;
      uint32_t index;
    };
    const TreeNode<Real>* nodes = table_.nodes.data();
    std::array<RowWalk, kRowWalks> all;
    for (uint32_t row = 0; row < rows; ++row) all[row] = {first_row.after(row * stride_), root, row};
    for (std::span walks(all.data(), rows); !walks.empty();) {
      for (int level = 0; level < kLevelsPerRound; level += Row::kRun) {
        for (RowWalk& walk : walks) {
          size_t place = walk.place;
#pragma GCC unroll 4
          for (int step = 0; step < Row::kRun; ++step) place = next_place(nodes[place], walk.row);
          walk.place = place;
          walk.row.prefetch(nodes[place].column);
        }
      }
      size_t kept = 0;
      for (const RowWalk walk : walks) {
        const TreeNode<Real>& node = nodes[walk.place];
        leaves[walk.index] = node.value;
        walks[kept] = walk;
        kept += node.column != kLeafColumn ? 1 : 0;
      }
      walks = walks.first(kept);
    }
  }

  // The threads only find the leaves, which one of them then adds in order.
  void share_trees(const RunContext& context, const Real* x, Real* y) const {
    auto* leaves = reinterpret_cast<Key*>(context.workspace);
    share_ranges(context, std::ssize(trees_.groups), work_, [&](Range groups, std::byte* scratch) {
      for (int64_t row = 0; row < rows_; ++row) {
        with_rows(x + row * x_.sizes[1], 1, scratch, [&](auto form) {
          for (int64_t first = groups.begin * kWalks; first < groups.end * kWalks; first += kWalks) {
            std::copy_n(leaves_of(trees_.groups[first / kWalks], form).begin(),
                        std::min<int64_t>(kWalks, tree_count_ - first), leaves + row * tree_count_ + first);
          }
        });
      }
    });
    std::fill_n(y, rows_ * table_.targets, table_.start());
    for (int64_t row = 0; row < rows_; ++row) {
      for (int64_t first = 0; first < tree_count_; first += kWalks) {
        add_leaves(trees_.groups[first / kWalks], first, leaves + row * tree_count_ + first,
                   y + row * table_.targets);
      }
    }
    table_.finish(y, rows_);
  }

  const CheckedTrees<Real>& trees_;
  const TreeTable<Real>& table_;
  BoundInput x_;
  ValueId output_;
  int64_t rows_;
  int64_t tree_count_;
  bool is_keyed_;
  bool walks_rows_;
  int64_t stride_;  // From row to row, in the form that the walks read.
  Workload work_;
  bool shares_trees_;
  int64_t block_rows_;
};

// A table is checked once, so it must not change.
bool has_constant_trees(const Graph& graph, const Node& node) {
  return std::all_of(node.inputs.begin() + 1, node.inputs.end(),
                     [&](ValueId input) { return input == kNoValue || graph.values[input].constant; });
}

Bound bind_tree_ensemble(const PreparedStep& step, const BindContext& context) {
  const bool is_double = step.plan.graph.dtype(step.node().inputs[0]) == DType::kF64;
  return (is_double ? bind_as<BoundTreeEnsemble<double>> : bind_as<BoundTreeEnsemble<float>>)(step, context);
}

}  // namespace

extern constexpr TunedKernel kTreeEnsembleKernel{
    .traits = {.name = "tree_ensemble"}, .takes = has_constant_trees, .bind = bind_tree_ensemble};

}  // namespace npurt::cpu
