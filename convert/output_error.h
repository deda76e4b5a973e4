// Measures how far quantisation moves a model's outputs.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "graph/graph.h"

namespace npurt {

struct OutputError {
  std::string name;
  double relative = 0;  // The norm of the difference over that of the original, on its finite elements.
  double largest = 0;   // Of the differences.
};

struct ErrorReport {
  bool on_samples = false;
  std::vector<OutputError> outputs;  // Those that are floats and keep their shapes.
  std::string obstacle;              // Why there are none.
};

// Runs both on the samples, or without any on the inputs that run_on_probe() finds for the original.
ErrorReport measure_output_error(const Graph& original, const Graph& quantized,
                                 std::span<const std::vector<Tensor>> samples = {});

}  // namespace npurt
