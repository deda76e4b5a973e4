// Measures how far quantization moves a model's outputs.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "convert/probe_inputs.h"

namespace npurt {

// The relative error within which int8 is meant to keep a model's outputs.
inline constexpr double kInt8ErrorBound = 0.04;

struct OutputError {
  std::string name;
  double relative = 0;  // The norm of the difference over that of the original, on its finite elements.
  double largest = 0;   // Of the differences.
};

// A model's outputs on each of its routes (see routes.h), to compare its quantized forms with.
class Baseline {
 public:
  // Runs the samples, or without any the inputs that run_on_probe() finds with that seed.
  Baseline(const Graph& original, SampleInputs samples, unsigned seed);

  // Of the outputs that are floats, keep their shapes and are not all zeros, each on its worst route.
  std::vector<OutputError> errors_of(const Graph& quantized) const;

  // How many times errors_of() runs a model. If never, problem() says why.
  size_t runs() const;
  const std::string& problem() const { return problem_; }
  const std::vector<int>& failed_routes() const { return failed_routes_; }
  bool is_on_tokens() const { return !cases_.empty() && holds_only_tokens(cases_[0].runs[0].inputs); }

 private:
  struct Run {
    std::vector<Tensor> inputs;
    std::vector<Tensor> outputs;
  };
  // Its runs' errors are pooled.
  struct Case {
    int route;
    std::vector<Run> runs;
  };

  void add_route(const Graph& original, int route, SampleInputs samples, unsigned seed);

  std::vector<Case> cases_;
  std::vector<int> failed_routes_;
  std::string problem_;
};

struct ErrorReport {
  bool on_samples = false;
  std::vector<OutputError> outputs;  // As from Baseline::errors_of().
  std::string obstacle;              // Why there are none.
};

ErrorReport measure_output_error(const Graph& original, const Graph& quantized, SampleInputs samples);

}  // namespace npurt
