// From the operands of a QuantMatMul or QuantGather to the weights as the kernels read them.
#pragma once

#include "backends/cuda/op_kernels.h"
#include "backends/cuda/products/linear.h"

namespace npurt::cuda {

// Of any weights but plain floats.
Refusal unless_quantized_weights(const Graph& graph, const Node& node);

// A WeightLayoutRule, which leaves floats of 16 bits or more to the planner.
std::optional<WeightLayout> narrow_weight_panels(const Node& node, size_t input, DType dtype, int rank);

struct BoundWeights {
  StoredWeights at(const RunContext& context) const;

  StoredWeights weights;
  Place values;
  std::optional<Place> scales;
  std::optional<Place> zero_points;
};

BoundWeights bind_quantized_weights(const StepLaunches& step);

}  // namespace npurt::cuda
