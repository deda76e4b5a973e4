// Runs a float model on samples, and finds the 8-bit grid that suits each of some images inside it.
#pragma once

#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "base/function_ref.h"
#include "fusion/rewrites/quantized_forms.h"

namespace npurt {

// Sample inputs are read when they are needed, as there may be more than memory holds.
struct Samples {
  std::span<const std::string> names;
  FunctionRef<std::vector<Tensor>(size_t index)> read;
};

struct ActivationRange {
  std::optional<rewrites::Grid> grid;  // Empty where the samples tell none.
  std::string obstacle;                // Why not.
  std::vector<double> channel_means;
  std::vector<double> channel_squares;  // Their means.
};

// `images` are float32 values of the graph, with their channels on axis 1.
std::map<ValueId, ActivationRange> observe_activations(const Graph& graph, std::span<const ValueId> images,
                                                       const Samples& samples);

}  // namespace npurt
