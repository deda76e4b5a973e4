#include "fusion/magnitude_bounds.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "graph/built_ops.h"
#include "graph/half_precision.h"
#include "graph/op_def.h"

namespace npurt {
namespace {

constexpr double kUnbounded = std::numeric_limits<double>::infinity();

// What a constant's elements bound.
struct Extents {
  double least = 0;
  double largest = kUnbounded;
  double column_sum = kUnbounded;  // The largest sum over all axes but the last.
};

Extents measure(const StoredTensor& stored) {
  if (!is_half(stored.desc.dtype) && stored.desc.dtype != DType::kF32) return {};
  const Tensor tensor = is_half(stored.desc.dtype) ? to_float32(stored) : to_plain(stored);
  const std::span numbers(tensor.as<float>(), tensor.count());
  if (numbers.empty()) return {};
  Extents extents{kUnbounded, 0, 0};
  std::vector<double> sums(tensor.rank() == 0 ? 1 : tensor.shape.back());
  for (auto number = numbers.begin(); number != numbers.end();) {
    for (double& sum : sums) {
      const double size = std::abs(*number++);
      extents.least = std::min(extents.least, size);
      extents.largest = std::max(extents.largest, size);
      sum += size;
    }
  }
  if (!std::ranges::all_of(sums, [](double sum) { return std::isfinite(sum); })) return {};
  extents.column_sum = std::ranges::max(sums);
  return extents;
}

double scaled(double bound, double factor) {
  return bound < kLargestFloat16 && factor < kLargestFloat16 ? bound * factor : kUnbounded;
}

class BoundFinder {
 public:
  explicit BoundFinder(const Graph& graph) : graph_(graph), extents_(graph.values.size()) {}

  std::vector<double> run() && {
    for (ValueId id = 0; id < std::ssize(graph_.values); ++id) {
      if (graph_.values[id].constant) extents_[id] = measure(*graph_.values[id].constant);
    }
    for (const Node& node : graph_.nodes) {
      const ValueId output = node.outputs[0];
      if (node.op->name == "Cast" && graph_.dtype(output) == DType::kF32)
        extents_[output] = extents_[node.inputs[0]];
      if (is_float(graph_.dtype(output))) extents_[output].largest = result_bound(node);
    }
    std::vector<double> bounds(extents_.size());
    for (ValueId id = 0; id < std::ssize(bounds); ++id) bounds[id] = bound(id);
    return bounds;
  }

 private:
  double bound(ValueId id) const {
    return std::min(extents_[id].largest, graph_.dtype(id) == DType::kF16 ? kLargestFloat16 : kUnbounded);
  }

  double largest_operand(const Node& node) const {
    double largest = 0;
    for (const ValueId input : node.inputs) {
      if (input != kNoValue && is_float(graph_.dtype(input))) largest = std::max(largest, bound(input));
    }
    return largest;
  }

  // The squares of a normalised row add up to no more than its length.
  double norm_bound(const Node& node) const {
    const std::optional<Dims>& dims = graph_.values[node.inputs[0]].dims;
    if (!dims || node.resolved.empty() || node.attributes.real("epsilon") < 0) return kUnbounded;
    const Dim length = product(std::span(*dims).subspan(node.resolved[0].constant()));
    return length.is_constant() ? std::sqrt(static_cast<double>(length.constant())) : kUnbounded;
  }

  double result_bound(const Node& node) const {
    const std::string_view op = node.op->name;
    const auto operand = [&](int index) { return bound(node.inputs[index]); };
    if (moves_elements(node) || has_word("Max Min Where", op)) return largest_operand(node);
    if (has_word("Abs AveragePool Cast Gelu GeluTanh MaxPool Neg ReduceMax ReduceMean ReduceMin Silu", op))
      return operand(0);
    if (has_word("Cos Erf Sigmoid Sin Softmax Tanh", op)) return 1;
    if (op == "LayerNorm" || op == "RmsNorm") return norm_bound(node);
    if (op == "Add" || op == "Sub") return operand(0) + operand(1);
    if (op == "Mul") return scaled(operand(0), operand(1));
    if (op == "Div") return scaled(operand(0), 1 / extents_[node.inputs[1]].least);
    if (op == "Rotary") return scaled(operand(0), operand(1) + operand(2));
    if (op == "Attention") return operand(2);
    const std::optional<Dims>& right = op == "MatMul" ? graph_.values[node.inputs[1]].dims : std::nullopt;
    return right && right->size() > 1 ? scaled(operand(0), extents_[node.inputs[1]].column_sum) : kUnbounded;
  }

  const Graph& graph_;
  std::vector<Extents> extents_;
};

}  // namespace

std::vector<double> magnitude_bounds(const Graph& graph) { return BoundFinder(graph).run(); }

}  // namespace npurt
