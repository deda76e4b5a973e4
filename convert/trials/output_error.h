// Measures how far quantization moves a model's outputs.
#pragma once

#include <set>
#include <span>
#include <string>
#include <vector>

#include "convert/trials/probe_inputs.h"

namespace npurt {

// The relative error within which int8 is meant to keep a model's outputs.
inline constexpr double kInt8ErrorBound = 0.04;
// Beyond it, an output's cosine with the original may be below 0.99. It is the bound for a cache, whose keys
// and values matter only through attention's mean, which the other outputs show.
inline constexpr double kWorryingError = 0.14;

struct OutputError {
  std::string name;
  double relative = 0;    // The norm of the difference over that of the original, on its finite elements.
  double largest = 0;     // Of the differences.
  bool is_cache = false;  // See find_cache_outputs().
};

// Pools the differences between pairs of float tensors of one shape, where the original is finite.
struct Difference {
  double squares = 0;
  double original_squares = 0;
  double largest = 0;

  double relative() const;
  void add(const Tensor& original, const Tensor& quantized);
};

using WeightSet = std::set<const StoredTensor*>;

// A model's outputs on each of its routes (see routes.h), to compare its quantized forms with.
class Baseline {
 public:
  struct Run {
    std::vector<Tensor> inputs;
    std::vector<Tensor> outputs;  // The model's, and then those of expose_decision_inputs().
  };
  // Its runs' errors are pooled.
  struct Case {
    int route;
    std::vector<Run> runs;
    WeightSet weights;     // The constants on its route, only to compare with: some no longer exist.
    int64_t weight_count;  // Their elements.

    bool holds_any(const WeightSet& others) const;
  };

  // Runs the samples, or without any the inputs that run_on_probe() finds with that seed.
  Baseline(const Graph& original, SampleInputs samples, unsigned seed);

  // Of the outputs that are floats, keep their shapes and are not all zeros, each on its worst route. The
  // floats that a decision reads stand for its result: see decisions.h.
  std::vector<OutputError> errors_of(const Graph& quantized) const;
  // For each case, the worst of those relative errors, where only the `changed` weights are quantized. A
  // cache's error is multiplied by `cache_share`.
  std::vector<double> case_errors(const Graph& quantized, const WeightSet& changed, double cache_share) const;

  // If there are none, problem() says why.
  const std::vector<Case>& cases() const { return cases_; }
  const std::string& problem() const { return problem_; }
  // Whether a forced route ran this subgraph of the original.
  bool has_forced(const Graph& subgraph) const { return forced_.contains(&subgraph); }
  bool is_on_tokens() const { return !cases_.empty() && holds_only_tokens(cases_[0].runs[0].inputs); }

 private:
  void add_route(const Graph& original, int route, SampleInputs samples, unsigned seed);

  std::vector<bool> is_cache_;  // For each output.
  std::vector<Case> cases_;
  std::set<const Graph*> forced_;
  std::string problem_;
};

struct ErrorReport {
  bool on_samples = false;
  std::vector<OutputError> outputs;  // As from Baseline::errors_of().
  std::string obstacle;              // Why there are none.
};

ErrorReport measure_output_error(const Graph& original, const Graph& quantized, SampleInputs samples);

}  // namespace npurt
