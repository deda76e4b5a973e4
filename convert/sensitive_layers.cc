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
// Outliers in float must leave at most this share of a trial's error. A smaller gain may be chance.
constexpr double kHelpfulShare = 0.8;

struct Trial {
  size_t first;
  size_t end;
  double error;
  double harm;  // The error of a model whose every layer added as much for its work.
};

}  // namespace

std::vector<Remedy> choose_remedies(const Graph& original, std::span<const double> work,
                                    const PartlyQuantized& quantized) {
  std::vector<Remedy> remedies(work.size(), Remedy::kNone);
  if (work.empty()) return remedies;
  Session before(std::make_shared<const Model>(original, ModelOptions{}), 0);
  std::vector<Tensor> inputs;
  try {
    inputs = run_on_probe(before, original, kTuningSeed);
  } catch (const Error&) {
    return remedies;  // The report says so, as the error cannot be measured either.
  }
  const auto error_of = [&](size_t first, size_t end, Remedy remedy) {
    Session after(std::make_shared<const Model>(quantized(first, end, remedy), ModelOptions{}), 0);
    after.run(inputs);
    return worst_relative_error(before, after, original.outputs.size());
  };
  if (error_of(0, work.size(), Remedy::kNone) <= kHarmlessError) return remedies;

  const double total = std::accumulate(work.begin(), work.end(), 0.0);
  const auto most = static_cast<size_t>(std::clamp(kTrialsWork / total, kFewestTrials, kMostTrials));
  const size_t count = std::min(work.size(), most);
  std::vector<Trial> trials;
  double squares = 0;  // The layers' errors are independent, so their squares add up.
  for (size_t i = 0; i < count; ++i) {
    const size_t first = work.size() * i / count;
    const size_t end = work.size() * (i + 1) / count;
    const std::span tried = work.subspan(first, end - first);
    const double error = std::min(error_of(first, end, Remedy::kNone), 1.0);
    trials.push_back(
        {first, end, error, error / std::sqrt(std::accumulate(tried.begin(), tried.end(), 0.0) / total)});
    squares += error * error;
  }

  const double most_harm = holds_only_tokens(inputs) ? kMostHarmOnTokens : kInt8ErrorBound;
  while (!trials.empty()) {
    const auto worst = std::ranges::max_element(trials, {}, &Trial::harm);
    if (worst->harm <= most_harm && squares <= kWantedError * kWantedError) break;
    const std::span chosen = std::span(remedies).subspan(worst->first, worst->end - worst->first);
    const double error = chosen[0] == Remedy::kNone
                             ? error_of(worst->first, worst->end, Remedy::kFloatOutliers)
                             : worst->error;
    squares -= worst->error * worst->error;
    if (error < kHelpfulShare * worst->error) {
      std::ranges::fill(chosen, Remedy::kFloatOutliers);
      worst->harm *= error / worst->error;
      worst->error = error;
      squares += error * error;
    } else {
      std::ranges::fill(chosen, Remedy::kFloat16);
      trials.erase(worst);
    }
  }
  return remedies;
}

}  // namespace npurt
