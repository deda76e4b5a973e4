// LinearClassifier and LinearRegressor.
#include "importers/onnx/ml/domain.h"
#include "importers/onnx/ml/predictions.h"

namespace npurt::onnx {
namespace {

ValueId linear_scores(Lowering& node, int64_t count) {
  const std::vector<double> weights = node.reals("coefficients");
  const std::vector<double> intercepts = node.reals("intercepts");
  node.require(count >= 1 && !weights.empty() && std::ssize(weights) % count == 0,
               "{} coefficients do not make {} rows", weights.size(), count);
  node.require(intercepts.empty() || std::ssize(intercepts) == count,
               "there are {} intercepts for {} targets", intercepts.size(), count);
  const ValueId products = dot_rows(node, feature_rows(node, std::ssize(weights) / count), weights, count);
  return intercepts.empty() ? products : node.add("Add", {products, float_list(node, intercepts)});
}

void lower_linear_regressor(Lowering& node) {
  node.result(
      transformed_targets(node, linear_scores(node, node.integer("targets", 1)), post_transform(node)));
}

void lower_linear_classifier(Lowering& node) {
  const Shape labels = class_labels(node, "classlabels_ints");
  const size_t intercepts = node.reals("intercepts").size();
  const auto count = static_cast<int64_t>(intercepts == 0 ? labels.size() : intercepts);
  const PostTransform transform = post_transform(node);
  const ValueId scores = linear_scores(node, count);
  if (count > 1) {
    node.require(count == std::ssize(labels), "there are {} labels for {} classes", labels.size(), count);
    node.set_output(0, labels_at(node, labels, best_linear_class(node, scores, count)));
    return node.set_output(1, transformed(node, scores, transform));
  }
  node.require(labels.size() == 2, "one score needs two labels, not {}", labels.size());
  node.set_output(0, labels_at(node, labels, class_above(node, scores, 0)));
  node.set_output(1, both_scores(node, scores, true, transform));
}

}  // namespace

std::vector<LoweringDef> linear_model_lowerings() {
  return {
      {"LinearClassifier",
       "classlabels_ints classlabels_strings coefficients intercepts multi_class post_transform",
       lower_linear_classifier, "", kMlDomain},
      {"LinearRegressor", "coefficients intercepts post_transform targets", lower_linear_regressor, "",
       kMlDomain},
  };
}

}  // namespace npurt::onnx
