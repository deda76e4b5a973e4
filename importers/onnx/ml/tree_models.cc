// TreeEnsembleRegressor, TreeEnsembleClassifier and TreeEnsemble.
#include <algorithm>
#include <array>
#include <utility>

#include "graph/compose/softmax.h"
#include "importers/onnx/ml/domain.h"
#include "importers/onnx/ml/predictions.h"
#include "importers/onnx/ml/tree_attributes.h"

namespace npurt::onnx {
namespace {

// In the order of TreeEnsemble's numbers.
constexpr std::array<std::string_view, 4> kAggregates{"average", "sum", "min", "max"};
constexpr std::array<std::string_view, 4> kAggregateNames{"AVERAGE", "SUM", "MIN", "MAX"};
// Its post_transform, as ONNX Runtime reads it. The op's text has 1 for the softmax, and 2 for the logistic
// function.
constexpr std::array kTransforms{PostTransform::kNone, PostTransform::kLogistic, PostTransform::kSoftmax,
                                 PostTransform::kSoftmaxZero, PostTransform::kProbit};

ValueId tree_rows(Lowering& node) {
  return feature_rows(node, node.dtype(node.input(0)) == DType::kF64 ? DType::kF64 : DType::kF32);
}

void lower_tree_ensemble(Lowering& node) {
  const DType dtype = node.dtype(node.input(0));
  const int64_t aggregate = node.integer("aggregate_function", 1);
  const int64_t transform = node.integer("post_transform", 0);
  node.require(is_float(dtype), "the op takes floating-point numbers, not {}", dtype_name(dtype));
  node.require(aggregate >= 0 && aggregate < std::ssize(kAggregates), "there is no aggregate_function {}",
               aggregate);
  node.require(transform >= 0 && transform < std::ssize(kTransforms), "there is no post_transform {}",
               transform);
  const ValueId scores = forest_scores(node, tree_rows(node), indexed_forest(node), kAggregates[aggregate]);
  node.result(node.cast(transformed_targets(node, scores, kTransforms[transform]), dtype));
}

// Whether a row's leaves give a target any weight, if only 0. ONNX Runtime's results depend on that.
class ScoredTargets {
 public:
  enum class When { kNever, kSometimes, kAlways };

  ScoredTargets(Composer& graph, ValueId x, const Forest& forest) : graph_(graph), when_(forest.targets) {
    Shape leaves_of(forest.targets);  // In the tree at hand.
    Shape last_leaf(forest.targets, -1);
    for (size_t tree = 0; tree < forest.roots.size(); ++tree) {
      const int64_t end = tree + 1 < forest.roots.size() ? forest.roots[tree + 1] : std::ssize(forest.nodes);
      const auto nodes = std::span(forest.nodes).first(end).subspan(forest.roots[tree]);
      const int64_t leaves = std::ranges::count(nodes, Forest::Mode::kLeaf, &Forest::Node::mode);
      for (int64_t at = forest.roots[tree]; at < end; ++at) {
        for (const Forest::Vote& vote : forest.votes_of(forest.nodes[at])) {
          const int64_t target = vote.target;
          graph.require(target >= 0 && target < forest.targets, "a leaf has the target {}, of {}", target,
                        forest.targets);
          if (last_leaf[target] < forest.roots[tree]) leaves_of[target] = 0;
          if (std::exchange(last_leaf[target], at) != at) ++leaves_of[target];
          when_[target] =
              std::max(when_[target], leaves_of[target] == leaves ? When::kAlways : When::kSometimes);
        }
      }
    }
    std::vector<double> marks;
    for (const When when : when_) marks.push_back(when == When::kAlways ? 1 : 0);
    ValueId counts = graph.unsqueeze(float_list(graph, marks), {0});
    if (std::ranges::count(when_, When::kSometimes) > 0) {
      Forest counting = forest;
      for (Forest::Vote& vote : counting.votes) vote.weight = 1;
      counts = forest_scores(graph, x, std::move(counting), "max");
    }
    mask_ = graph.with_scalar("Greater", counts, 0);
  }

  // For each row, `yes` where the target is scored, and else `no`.
  ValueId choose(int64_t target, ValueId yes, ValueId no) const {
    if (when_[target] != When::kSometimes) return when_[target] == When::kAlways ? yes : no;
    return graph_.add("Where", {graph_.slice(mask_, 1, target, target + 1), yes, no});
  }

  // The scores, with `filler` for those of the other targets.
  ValueId only_scored(ValueId scores, double filler) const {
    if (std::ranges::count(when_, When::kAlways) == std::ssize(when_)) return scores;
    return graph_.add("Where", {mask_, scores, graph_.scalar_like(scores, filler)});
  }

 private:
  Composer& graph_;
  std::vector<When> when_;
  ValueId mask_;
};

void lower_tree_regressor(Lowering& node) {
  const std::string name = node.text("aggregate_function", "SUM");
  const auto* aggregate = std::ranges::find(kAggregateNames, name);
  node.require(aggregate != kAggregateNames.end(), "there is no aggregate_function '{}'", name);
  Forest forest = numbered_forest(node, "target_", node.integer("n_targets"));
  // With one target, ONNX Runtime takes only a leaf's first weight.
  if (forest.targets == 1) {
    for (Forest::Node& leaf : forest.nodes) leaf.count = std::min<int64_t>(leaf.count, 1);
  }
  const ValueId x = tree_rows(node);
  const std::vector<double> base = reals_or_tensor(node, "base_values");
  // With several, one that gets no weight gets no base value either.
  std::optional<ScoredTargets> scored;
  if (forest.targets > 1 && std::ssize(base) == forest.targets) scored.emplace(node, x, forest);
  ValueId scores =
      forest_scores(node, x, std::move(forest), kAggregates[aggregate - kAggregateNames.begin()], base);
  if (scored) scores = scored->only_scored(scores, 0);
  node.result(transformed_targets(node, node.cast(scores, DType::kF32), post_transform(node)));
}

class TreeClassifier {
 public:
  explicit TreeClassifier(Lowering& node)
      : node_(node),
        x_(tree_rows(node)),
        labels_(class_labels(node, "classlabels_int64s")),
        forest_(numbered_forest(node, "class_", std::ssize(labels_))),
        base_(reals_or_tensor(node, "base_values")),
        transform_(post_transform(node)),
        scored_(node, x_, forest_) {}

  void lower() { labels_.size() == 2 ? lower_two_classes() : lower_other_classes(); }

 private:
  ValueId narrow(ValueId scores) { return node_.cast(scores, DType::kF32); }

  void lower_other_classes() {
    const ValueId scores = forest_scores(node_, x_, std::move(forest_), "sum", base_);
    const ValueId classes =
        best_class(node_, base_.empty() ? scored_.only_scored(scores, compose::kHidden) : scores);
    node_.set_output(0, labels_at(node_, labels_, classes));
    node_.set_output(1, transformed_targets(node_, narrow(scores), transform_));
  }

  // Exporters give all weights to class 0, and at most one base value, and mean the second class's score: a
  // probability if no weight is negative. For the other forms ONNX Runtime's rules are odd, and are followed.
  void lower_two_classes() {
    node_.require(base_.size() <= 2, "there are more base_values than classes");
    const std::vector<Forest::Vote>& votes = forest_.votes;
    const bool has_first = std::ranges::count(votes, 0, &Forest::Vote::target) > 0;
    const bool has_second = std::ranges::count(votes, 1, &Forest::Vote::target) > 0;
    const bool is_binary = has_first != has_second;
    const bool is_probability =
        is_binary && std::ranges::none_of(votes, [](const Forest::Vote& vote) { return vote.weight < 0; });
    const bool has_two_bases = base_.size() == 2;

    forest_.targets = has_second ? 2 : 1;
    const ValueId sums = forest_scores(node_, x_, std::move(forest_), "sum");
    const ValueId sum = has_second ? node_.slice(sums, 1, 0, 1) : sums;
    const auto if_first_scored = [&](ValueId score) {
      return scored_.choose(0, score, sum);  // The sum is otherwise 0.
    };
    const ValueId first = base_.empty() ? sum : if_first_scored(node_.with_scalar("Add", sum, base_[0]));
    ValueId decisive = first;
    ValueId scores = has_two_bases
                         ? pair(first, node_.add("Expand", {node_.scalar_like(sum, 0), node_.shape(sum)}))
                         : both_scores(node_, narrow(first), is_probability, transform_);
    if (has_second) {
      const ValueId second =
          has_two_bases ? node_.with_scalar("Add", sum, base_[1]) : node_.slice(sums, 1, 1, 2);
      decisive = scored_.choose(1, second, first);
      scores = scored_.choose(
          1, pair(has_two_bases ? if_first_scored(node_.add("Neg", {second})) : first, second), scores);
    }
    const ValueId classes = class_above(node_, decisive, is_probability ? 0.5 : 0);
    const bool has_labels = is_binary || !text_numbers(node_, "classlabels_strings").empty();
    node_.set_output(0, has_labels ? labels_at(node_, labels_, classes) : classes);
    node_.set_output(1, scores);
  }

  ValueId pair(ValueId first, ValueId second) {
    return transformed(node_, narrow(node_.concat({first, second}, 1)), transform_);
  }

  Lowering& node_;
  ValueId x_;
  Shape labels_;
  Forest forest_;
  std::vector<double> base_;
  PostTransform transform_;
  ScoredTargets scored_;
};

void lower_tree_classifier(Lowering& node) { TreeClassifier(node).lower(); }

}  // namespace

std::vector<LoweringDef> tree_model_lowerings() {
  return {
      {"TreeEnsemble",
       "aggregate_function leaf_targetids leaf_weights membership_values n_targets nodes_falseleafs "
       "nodes_falsenodeids nodes_featureids nodes_hitrates nodes_missing_value_tracks_true nodes_modes "
       "nodes_splits nodes_trueleafs nodes_truenodeids post_transform tree_roots",
       lower_tree_ensemble, "", kMlDomain},
      {"TreeEnsembleClassifier",
       "base_values base_values_as_tensor class_ids class_nodeids class_treeids class_weights "
       "class_weights_as_tensor classlabels_int64s classlabels_strings nodes_falsenodeids nodes_featureids "
       "nodes_hitrates nodes_hitrates_as_tensor nodes_missing_value_tracks_true nodes_modes nodes_nodeids "
       "nodes_treeids nodes_truenodeids nodes_values nodes_values_as_tensor post_transform",
       lower_tree_classifier, "", kMlDomain},
      {"TreeEnsembleRegressor",
       "aggregate_function base_values base_values_as_tensor n_targets nodes_falsenodeids nodes_featureids "
       "nodes_hitrates nodes_hitrates_as_tensor nodes_missing_value_tracks_true nodes_modes nodes_nodeids "
       "nodes_treeids nodes_truenodeids nodes_values nodes_values_as_tensor post_transform target_ids "
       "target_nodeids target_treeids target_weights target_weights_as_tensor",
       lower_tree_regressor, "", kMlDomain},
  };
}

}  // namespace npurt::onnx
