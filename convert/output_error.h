// Measures how far quantization moves a model's outputs.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "runtime/session.h"

namespace npurt {

// The relative error within which int8 is meant to keep a model's outputs.
inline constexpr double kInt8ErrorBound = 0.04;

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

// The largest OutputError::relative among the outputs that the two sessions hold.
double worst_relative_error(const Session& original, const Session& quantized, size_t outputs);

}  // namespace npurt
