#include "fusion/placement/magnitude_bounds.h"

#include <algorithm>
#include <cmath>

#include "graph/half_precision.h"
#include "graph/op_def.h"

namespace npurt {
namespace {

Magnitude measure(const StoredTensor& stored) {
  if (!is_half(stored.desc.dtype) && stored.desc.dtype != DType::kF32) return {};
  const Tensor tensor = is_half(stored.desc.dtype) ? to_float32(stored) : to_plain(stored);
  const std::span numbers(tensor.as<float>(), tensor.count());
  if (numbers.empty()) return {};
  Magnitude extents{kUnbounded, 0, 0};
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

}  // namespace

std::vector<double> magnitude_bounds(const Graph& graph) {
  std::vector<Magnitude> known(graph.values.size());
  const auto magnitude = [&](ValueId id) {
    if (id == kNoValue) return Magnitude();
    Magnitude result = known[id];
    if (graph.dtype(id) == DType::kF16) result.largest = std::min(result.largest, kLargestFloat16);
    return result;
  };
  for (ValueId id = 0; id < std::ssize(known); ++id) {
    if (graph.values[id].constant) known[id] = measure(*graph.values[id].constant);
  }
  for (const Node& node : graph.nodes) {
    const ValueId output = node.outputs[0];
    if (is_cast(node) && graph.dtype(output) == DType::kF32) known[output] = known[node.inputs[0]];
    const auto bound = moves_elements(node) ? bound_by_float_inputs : node.op->bound;
    if (bound == nullptr || !is_float(graph.dtype(output))) continue;
    std::vector<Magnitude> inputs;
    for (const ValueId input : node.inputs) inputs.push_back(magnitude(input));
    known[output].largest = bound({graph, node, inputs});
  }
  std::vector<double> bounds;
  for (ValueId id = 0; id < std::ssize(known); ++id) bounds.push_back(magnitude(id).largest);
  return bounds;
}

}  // namespace npurt
