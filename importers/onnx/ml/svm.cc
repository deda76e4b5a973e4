// SVMClassifier and SVMRegressor, which hold LIBSVM's models or, without support vectors, linear ones.
#include <algorithm>

#include "formats/element.h"
#include "importers/onnx/ml/domain.h"
#include "importers/onnx/ml/predictions.h"

namespace npurt::onnx {
namespace {

// LIBSVM keeps a pair's probability this far from 0 and 1.
constexpr double kLeastProbability = 1e-7;
// As a product, a squared distance has the rounding error of the points' squared lengths. Up to this much of
// gamma times those, a kernel value stays within a few millionths of itself.
constexpr double kMostRadialSpread = 16;

ValueId radial_kernel(Composer& graph, ValueId x, const std::vector<double>& supports, int64_t vectors,
                      double gamma) {
  const size_t features = supports.size() / vectors;
  std::vector<double> centre(features);
  for (size_t i = 0; i < supports.size(); ++i) centre[i % features] += supports[i];
  for (double& sum : centre) sum = static_cast<float>(sum / static_cast<double>(vectors));
  std::vector<double> slopes(supports.size());
  std::vector<double> spreads(vectors);
  for (size_t i = 0; i < supports.size(); ++i) {
    const double offset = supports[i] - centre[i % features];
    slopes[i] = 2 * gamma * offset;
    spreads[i / features] += gamma * offset * offset;
  }
  if (gamma > 0 && std::ranges::all_of(spreads, [](double spread) { return spread <= kMostRadialSpread; })) {
    const ValueId centred = graph.add("Sub", {x, float_list(graph, centre)});
    const ValueId own = graph.with_scalar(
        "Mul", graph.reduce("ReduceSum", graph.add("Mul", {centred, centred}), {1}, true), gamma);
    const ValueId shared =
        graph.add("Sub", {dot_rows(graph, centred, slopes, vectors), float_list(graph, spreads)});
    const ValueId is_infinite = graph.with_scalar("Equal", own, std::numeric_limits<double>::infinity());
    return graph.add(
        "Where", {is_infinite, graph.scalar_like(x, 0), graph.add("Exp", {graph.add("Sub", {shared, own})})});
  }
  const ValueId points = graph.reshape_to(float_list(graph, supports), {vectors, -1});
  const ValueId apart = graph.add("Sub", {graph.unsqueeze(x, {1}), points});
  const ValueId squares = graph.reduce("ReduceSum", graph.add("Mul", {apart, apart}), {2}, false);
  return graph.add("Exp", {graph.with_scalar("Mul", squares, -gamma)});
}

// Of each row with each support vector.
ValueId kernel_values(Lowering& node, int64_t vectors) {
  const std::vector<double> supports = node.reals("support_vectors");
  node.require(!supports.empty() && std::ssize(supports) % vectors == 0,
               "{} numbers do not make {} support vectors", supports.size(), vectors);
  const int64_t features = std::ssize(supports) / vectors;
  std::vector<double> parameters = node.reals("kernel_params");
  if (parameters.empty()) parameters.resize(3);
  node.require(parameters.size() >= 3, "kernel_params must hold gamma, coef0 and degree");
  const std::string kernel = node.text("kernel_type", "LINEAR");
  const ValueId x = feature_rows(node, features);
  if (kernel == "RBF") return radial_kernel(node, x, supports, vectors, parameters[0]);
  const ValueId products = dot_rows(node, x, supports, vectors);
  if (kernel == "LINEAR") return products;
  const ValueId inner =
      node.with_scalar("Add", node.with_scalar("Mul", products, parameters[0]), parameters[1]);
  if (kernel == "POLY") return node.with_scalar("Pow", inner, parameters[2]);
  node.require(kernel == "SIGMOID", "there is no kernel_type '{}'", kernel);
  return node.add("Tanh", {inner});
}

// The first `count` of the attribute's numbers.
std::vector<double> leading_reals(const Lowering& node, std::string_view name, int64_t count) {
  std::vector<double> numbers = node.reals(name);
  node.require(std::ssize(numbers) >= count, "{} has {} entries, not {}", name, numbers.size(), count);
  numbers.resize(count);
  return numbers;
}

ValueId hyperplane_scores(Lowering& node, int64_t count) {
  const std::vector<double> weights = node.reals("coefficients");
  node.require(!weights.empty() && std::ssize(weights) % count == 0, "{} coefficients do not make {} rows",
               weights.size(), count);
  return node.with_scalar("Add",
                          dot_rows(node, feature_rows(node, std::ssize(weights) / count), weights, count),
                          leading_reals(node, "rho", 1)[0]);
}

// Of each row of `kernels` with each of `weights`, over a range of the support vectors. The two classes'
// terms nearly cancel, so this is a sum in blocks, which rounds far less than a product's running one.
ValueId weighted_sum(Composer& graph, ValueId kernels, ValueId weights, int64_t first, int64_t end) {
  const ValueId rows = graph.unsqueeze(graph.slice(kernels, 1, first, end), {1});
  return graph.reduce("ReduceSum", graph.add("Mul", {rows, graph.slice(weights, -1, first, end)}), {2},
                      false);
}

// In halves, which keeps the sum out of a loop over distances. Together they measured seven times as slow.
ValueId one_decision(Lowering& node, int64_t vectors) {
  const ValueId weights = float_list(node, leading_reals(node, "coefficients", vectors));
  const ValueId kernels = kernel_values(node, vectors);
  const ValueId head = weighted_sum(node, kernels, weights, 0, vectors / 2);
  const ValueId tail = weighted_sum(node, kernels, weights, vectors / 2, vectors);
  return node.with_scalar("Add", node.add("Add", {head, tail}), leading_reals(node, "rho", 1)[0]);
}

// ONNX Runtime applies no post_transform.
void lower_svm_regressor(Lowering& node) {
  const int64_t vectors = node.integer("n_supports", 0);
  const ValueId y = vectors > 0 ? one_decision(node, vectors) : hyperplane_scores(node, 1);
  if (!node.flag("one_class")) return node.result(y);
  node.result(node.add("Where",
                       {node.with_scalar("Greater", y, 0), node.scalar_like(y, 1), node.scalar_like(y, -1)}));
}

// Each class meets each other one. A side is a class with one of its rivals, which are in order.
struct Pairings {
  explicit Pairings(int64_t classes)
      : pair_of_side(classes * (classes - 1)), sign_of_side(pair_of_side.size()) {
    for (int64_t i = 0; i < classes; ++i) {
      for (int64_t j = i + 1; j < classes; ++j) {
        const int64_t first = i * (classes - 1) + j - 1;
        const int64_t second = j * (classes - 1) + i;
        pair_of_side[first] = pair_of_side[second] = std::ssize(first_sides);
        sign_of_side[first] = 1;
        sign_of_side[second] = -1;
        first_sides.push_back(first);
        second_sides.push_back(second);
      }
    }
  }

  Shape first_sides;
  Shape second_sides;
  Shape pair_of_side;
  std::vector<double> sign_of_side;
};

ValueId columns_at(Composer& graph, ValueId matrix, const Shape& columns) {
  return graph.add("Gather", {matrix, graph.list(columns)}, {{"axis", int64_t{1}}});
}

// A support vector has a coefficient for each rival of its class.
ValueId pair_decisions(Lowering& node, const Shape& counts, int64_t vectors, const Pairings& pairings) {
  const int64_t rivals = std::ssize(counts) - 1;
  const ValueId kernels = kernel_values(node, vectors);
  const ValueId weights = node.constant(
      from_doubles(DType::kF32, {rivals, vectors}, leading_reals(node, "coefficients", rivals * vectors)));
  std::vector<ValueId> parts;
  int64_t first = 0;
  for (const int64_t count : counts) {
    parts.push_back(weighted_sum(node, kernels, weights, first, first + count));
    first += count;
  }
  const ValueId sides = node.concat(std::move(parts), 1);
  return node.add(
      "Add", {columns_at(node, sides, pairings.first_sides), columns_at(node, sides, pairings.second_sides)});
}

// A positive decision is a vote for the pair's first class, and any other one for its second.
ValueId most_voted(Composer& graph, ValueId decisions, int64_t classes, const Pairings& pairings) {
  const ValueId margins =
      graph.add("Where", {graph.with_scalar("Greater", decisions, 0), graph.scalar_like(decisions, 1),
                          graph.scalar_like(decisions, -1)});
  const ValueId sides = graph.add(
      "Mul", {columns_at(graph, margins, pairings.pair_of_side), float_list(graph, pairings.sign_of_side)});
  return best_class(
      graph, graph.reduce("ReduceSum", graph.reshape_to(sides, {0, classes, classes - 1}), {2}, false));
}

ValueId class_probabilities(Lowering& node, ValueId decisions, int64_t classes) {
  const int64_t pairs = node.fixed_size(decisions, 1);
  const ValueId odds =
      node.add("Add", {node.add("Mul", {decisions, float_list(node, leading_reals(node, "prob_a", pairs))}),
                       float_list(node, leading_reals(node, "prob_b", pairs))});
  const ValueId wins =
      node.with_scalar("Max", node.add("Sigmoid", {node.add("Neg", {odds})}), kLeastProbability);
  return node.add("PairwiseCoupling", {node.with_scalar("Min", wins, 1 - kLeastProbability)},
                  {{"classes", classes}});
}

void lower_linear_svm_classifier(Lowering& node, const Shape& labels) {
  const ValueId scores = hyperplane_scores(node, std::ssize(labels));
  ValueId classes = best_linear_class(node, scores, std::ssize(labels));
  // Of two classes, ONNX Runtime takes the second even where the first has the better score, if that is
  // positive.
  if (labels.size() == 2 && node.reals("prob_a").empty()) {
    const bool is_probability = std::ranges::min(node.reals("coefficients")) >= 0;
    const ValueId first = node.squeeze(node.slice(scores, 1, 0, 1), {1});
    const ValueId is_positive = is_probability ? node.with_scalar("GreaterOrEqual", first, 0.5)
                                               : node.with_scalar("Greater", first, 0);
    classes = node.add("Where", {is_positive, node.index(1), classes});
  }
  node.set_output(0, labels_at(node, labels, classes));
  node.set_output(1, transformed_targets(node, scores, post_transform(node)));
}

void lower_svm_classifier(Lowering& node) {
  const Shape labels = class_labels(node, "classlabels_ints");
  const Shape counts = node.integers("vectors_per_class");
  const int64_t numbers = std::ssize(node.reals("support_vectors"));
  int64_t vectors = 0;
  for (const int64_t count : counts) {
    node.require(count >= 0 && count <= numbers - vectors, "vectors_per_class does not fit support_vectors");
    vectors += count;
  }
  if (vectors == 0) return lower_linear_svm_classifier(node, labels);

  const int64_t classes = std::ssize(labels);
  node.require(classes >= 2 && counts.size() == labels.size(), "there are {} labels for {} classes", classes,
               counts.size());
  const std::vector<double> rho = leading_reals(node, "rho", classes * (classes - 1) / 2);
  const Pairings pairings(classes);
  const ValueId decisions =
      classes == 2
          ? one_decision(node, vectors)
          : node.add("Add", {pair_decisions(node, counts, vectors, pairings), float_list(node, rho)});
  node.set_output(0, labels_at(node, labels, most_voted(node, decisions, classes, pairings)));

  const PostTransform transform = post_transform(node);
  if (!node.reals("prob_a").empty()) {
    node.set_output(1, transformed(node, class_probabilities(node, decisions, classes), transform));
  } else if (classes > 2) {
    node.set_output(1, transformed(node, decisions, transform));
  } else {
    node.set_output(1, both_scores(node, decisions, transform != PostTransform::kNone, transform));
  }
}

}  // namespace

std::vector<LoweringDef> svm_lowerings() {
  return {
      {"SVMClassifier",
       "classlabels_ints classlabels_strings coefficients kernel_params kernel_type post_transform prob_a "
       "prob_b rho support_vectors vectors_per_class",
       lower_svm_classifier, "", kMlDomain},
      {"SVMRegressor",
       "coefficients kernel_params kernel_type n_supports one_class post_transform rho support_vectors",
       lower_svm_regressor, "", kMlDomain},
  };
}

}  // namespace npurt::onnx
