// Finds the layers whose rounding moves a model's outputs by far more than their share of its work.
#pragma once

#include <functional>
#include <span>
#include <vector>

#include "graph/graph.h"

namespace npurt {

// The model with only the layers from `first` up to `end` quantised.
using PartlyQuantized = std::function<Graph(size_t first, size_t end)>;

// Quantises a layer at a time, or in a large model a few, and runs the result on generated inputs. It picks
// the layers that add the most error for their work, until the rest are within kInt8ErrorBound and none
// stands out. `work` has each layer's multiplications in one run. None is picked where the model does not
// run.
std::vector<bool> find_sensitive_layers(const Graph& original, std::span<const double> work,
                                        const PartlyQuantized& quantized);

}  // namespace npurt
