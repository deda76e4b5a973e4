#include "convert/sensitive_layers.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/error.h"
#include "convert/output_error.h"
#include "convert/probe_inputs.h"

namespace npurt {
namespace {

// Below this error of the whole model, no trials are made.
constexpr double kHarmlessError = 0.015;
// The trials together do about so many multiplications.
constexpr double kTrialsWork = 6e11;
constexpr double kFewestTrials = 4;
constexpr double kMostTrials = 64;
// It leaves some room for the difference between generated and real inputs.
constexpr double kWantedError = 0.875 * kInt8ErrorBound;
// Random tokens are nearer to real inputs than random floats are, so a layer gets more benefit of the doubt.
constexpr double kMostHarmOnTokens = 1.5 * kInt8ErrorBound;

struct Trial {
  size_t first;
  size_t end;
  double error;
  double harm;  // The error of a model whose every layer added as much for its work.
};

}  // namespace

std::vector<bool> find_sensitive_layers(const Graph& original, std::span<const double> work,
                                        const PartlyQuantized& quantized) {
  std::vector<bool> is_sensitive(work.size());
  if (work.empty()) return is_sensitive;
  Session before(std::make_shared<const Model>(original, ModelOptions{}), 0);
  std::vector<Tensor> inputs;
  try {
    inputs = run_on_probe(before, original, kTuningSeed);
  } catch (const Error&) {
    return is_sensitive;  // The report says so, as the error cannot be measured either.
  }
  const auto error_of = [&](size_t first, size_t end) {
    Session after(std::make_shared<const Model>(quantized(first, end), ModelOptions{}), 0);
    after.run(inputs);
    return worst_relative_error(before, after, original.outputs.size());
  };
  if (error_of(0, work.size()) <= kHarmlessError) return is_sensitive;

  const double total = std::accumulate(work.begin(), work.end(), 0.0);
  const auto most = static_cast<size_t>(std::clamp(kTrialsWork / total, kFewestTrials, kMostTrials));
  const size_t count = std::min(work.size(), most);
  std::vector<Trial> trials;
  double squares = 0;  // The layers' errors are independent, so their squares add up.
  for (size_t i = 0; i < count; ++i) {
    const size_t first = work.size() * i / count;
    const size_t end = work.size() * (i + 1) / count;
    const std::span tried = work.subspan(first, end - first);
    const double error = std::min(error_of(first, end), 1.0);
    trials.push_back(
        {first, end, error, error / std::sqrt(std::accumulate(tried.begin(), tried.end(), 0.0) / total)});
    squares += error * error;
  }

  const double most_harm = holds_only_tokens(inputs) ? kMostHarmOnTokens : kInt8ErrorBound;
  std::ranges::stable_sort(trials, std::greater(), &Trial::harm);
  for (const Trial& trial : trials) {
    if (trial.harm <= most_harm && squares <= kWantedError * kWantedError) break;
    for (size_t layer = trial.first; layer < trial.end; ++layer) is_sensitive[layer] = true;
    squares -= trial.error * trial.error;
  }
  return is_sensitive;
}

}  // namespace npurt
