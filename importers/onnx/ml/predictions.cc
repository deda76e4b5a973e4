#include "importers/onnx/ml/predictions.h"

#include <algorithm>
#include <array>
#include <limits>
#include <numbers>

#include "formats/element.h"
#include "graph/compose/expectations.h"
#include "graph/compose/softmax.h"
#include "importers/onnx/proto.h"

namespace npurt::onnx {
namespace {

// Scores that are all but zero stay out of the softmax.
ValueId softmax_of_nonzero(Composer& graph, ValueId scores) {
  const ValueId peak = graph.reduce("ReduceMax", scores, {1}, true);
  const ValueId counts = graph.with_scalar("Greater", graph.add("Abs", {scores}), 1e-7F);
  const ValueId powers =
      graph.add("Where", {counts, graph.add("Exp", {graph.add("Sub", {scores, peak})}),
                          graph.add("Mul", {scores, graph.add("Exp", {graph.add("Neg", {peak})})})});
  return graph.add("Div", {powers, graph.reduce("ReduceSum", powers, {1}, true)});
}

// By Winitzki's approximation of the inverse error function, as in ONNX Runtime and in ONNX's reference. The
// true function differs from it by up to 0.2%.
ValueId probit(Composer& graph, ValueId p) {
  constexpr double kA = 0.147;
  const ValueId x = graph.with_scalar("Sub", graph.with_scalar("Mul", p, 2), 1);
  const ValueId rest =
      graph.add("Mul", {graph.add("Sub", {graph.scalar_like(x, 1), x}), graph.with_scalar("Add", x, 1)});
  const ValueId log = graph.add("Log", {rest});
  const ValueId v = graph.with_scalar("Add", graph.with_scalar("Mul", log, 0.5), 2 / (std::numbers::pi * kA));
  const ValueId root = graph.add(
      "Sqrt", {graph.add("Sub", {graph.add("Mul", {v, v}), graph.with_scalar("Mul", log, 1 / kA)})});
  const ValueId size = graph.add("Sqrt", {graph.with_scalar("Max", graph.add("Sub", {root, v}), 0)});
  const ValueId factor =
      graph.add("Where", {graph.with_scalar("Less", x, 0), graph.scalar_like(x, -std::numbers::sqrt2),
                          graph.scalar_like(x, std::numbers::sqrt2)});
  return graph.add("Mul", {size, factor});
}

}  // namespace

ValueId feature_rows(Lowering& node, DType dtype) {
  const ValueId x = node.cast(node.input(0), dtype);
  const std::optional<int> rank = node.known_rank(x);
  if (rank == 2) return x;
  node.require(rank.value_or(1) == 1, "the input must have rank 1 or 2, not {}", rank.value_or(1));
  return compose::expect_rank(node, node.add("Expand", {x, node.list({1, 1})}), "the rows of features", 2);
}

ValueId feature_rows(Lowering& node, int64_t features) {
  const ValueId x = feature_rows(node);
  return compose::expect_shape(node, x, "the rows of features", x, {node.list({-1, features})});
}

ValueId float_list(Composer& graph, const std::vector<double>& numbers, DType dtype) {
  return graph.constant(from_doubles(dtype, {std::ssize(numbers)}, numbers));
}

ValueId dot_rows(Composer& graph, ValueId x, const std::vector<double>& weights, int64_t count) {
  const Tensor matrix = from_doubles(DType::kF32, {count, std::ssize(weights) / count}, weights);
  return graph.add("MatMul", {x, graph.transpose(graph.constant(matrix), {1, 0})});
}

PostTransform post_transform(const Lowering& node) {
  constexpr std::array<std::string_view, 5> kNames{"NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO", "PROBIT"};
  const std::string name = node.text("post_transform", "NONE");
  const auto* found = std::ranges::find(kNames, name);
  node.require(found != kNames.end(), "there is no post_transform '{}'", name);
  return static_cast<PostTransform>(found - kNames.begin());
}

ValueId transformed(Composer& graph, ValueId scores, PostTransform transform) {
  if (transform == PostTransform::kSoftmax) return compose::softmax(graph, scores, 1);
  if (transform == PostTransform::kLogistic) return graph.add("Sigmoid", {scores});
  if (transform == PostTransform::kSoftmaxZero) return softmax_of_nonzero(graph, scores);
  return transform == PostTransform::kProbit ? probit(graph, scores) : scores;
}

ValueId transformed_targets(Composer& graph, ValueId scores, PostTransform transform) {
  const bool is_ignored = graph.known_size(scores, 1) == 1 && transform != PostTransform::kProbit;
  return is_ignored ? scores : transformed(graph, scores, transform);
}

ValueId both_scores(Composer& graph, ValueId score, bool is_probability, PostTransform transform) {
  const ValueId opposed = graph.add("Mul", {score, float_list(graph, {-1, 1})});
  if (transform == PostTransform::kLogistic) return transformed(graph, opposed, transform);
  // With the probit, ONNX Runtime leaves one of the two scores unwritten.
  const bool is_probit = transform == PostTransform::kProbit;
  if (!is_probability && !is_probit) return opposed;
  const ValueId complements = graph.add("Add", {opposed, float_list(graph, {1, 0})});
  return is_probit ? probit(graph, complements) : complements;
}

Shape text_numbers(const Lowering& node, std::string_view attribute) {
  if (node.has_attribute(attribute) && node.attribute(attribute).type == AttributeProto::Type::kStrings)
    node.refuse("texts are supported only in the main graph; inline the function or subgraph");
  return node.integers(attribute);
}

Shape class_labels(const Lowering& node, std::string_view integer_attribute) {
  Shape labels = text_numbers(node, "classlabels_strings");
  if (labels.empty()) labels = node.integers(integer_attribute);
  node.require(!labels.empty(), "there are no class labels");
  return labels;
}

ValueId best_class(Composer& graph, ValueId scores) {
  return graph.add("ArgMax", {scores}, {{"axis", int64_t{1}}, {"keepdims", int64_t{0}}});
}

ValueId best_linear_class(Composer& graph, ValueId scores, int64_t classes) {
  std::vector<double> for_nan(classes, -std::numeric_limits<double>::infinity());
  for_nan[0] = std::numeric_limits<double>::infinity();
  return best_class(graph,
                    graph.add("Where", {graph.add("IsNaN", {scores}), float_list(graph, for_nan), scores}));
}

ValueId class_above(Composer& graph, ValueId score, double threshold) {
  return graph.cast(graph.with_scalar("Greater", graph.squeeze(score, {1}), threshold), DType::kI64);
}

ValueId labels_at(Composer& graph, const Shape& labels, ValueId classes) {
  for (int64_t index = 0; index < std::ssize(labels); ++index) {
    if (labels[index] != index) return graph.add("Gather", {graph.list(labels), classes});
  }
  return classes;
}

}  // namespace npurt::onnx
