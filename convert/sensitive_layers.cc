#include "convert/sensitive_layers.h"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace npurt {
namespace {

// Below this error of the whole model, no layer that moves the outputs gets a remedy.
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

std::vector<Remedy> choose_remedies(const Baseline& baseline, std::span<const double> work,
                                    const PartlyQuantized& quantized) {
  std::vector<Remedy> remedies(work.size(), baseline.runs() == 0 ? Remedy::kUntried : Remedy::kNone);
  if (work.empty() || baseline.runs() == 0) return remedies;
  const auto error_of = [&](size_t first, size_t end, Remedy remedy) {
    double worst = 0;
    for (const OutputError& error : baseline.errors_of(quantized(first, end, remedy)))
      worst = std::max(worst, error.relative);
    return worst;
  };
  const bool is_harmless = error_of(0, work.size(), Remedy::kNone) <= kHarmlessError;

  const double total = std::accumulate(work.begin(), work.end(), 0.0);
  const double affordable = kTrialsWork / total / static_cast<double>(baseline.runs());
  const auto most = static_cast<size_t>(std::clamp(affordable, kFewestTrials, kMostTrials));
  const size_t count = std::min(work.size(), most);
  std::vector<Trial> trials;
  double squares = 0;  // The layers' errors are independent, so their squares add up.
  for (size_t i = 0; i < count; ++i) {
    const size_t first = work.size() * i / count;
    const size_t end = work.size() * (i + 1) / count;
    const std::span tried = work.subspan(first, end - first);
    const double error = std::min(error_of(first, end, Remedy::kNone), 1.0);
    // Rounding always shows, unless these inputs leave the layers out or mask their results.
    if (error == 0) {
      std::ranges::fill(std::span(remedies).subspan(first, end - first), Remedy::kUntried);
      continue;
    }
    trials.push_back(
        {first, end, error, error / std::sqrt(std::accumulate(tried.begin(), tried.end(), 0.0) / total)});
    squares += error * error;
  }

  if (is_harmless) return remedies;

  const double most_harm = baseline.is_on_tokens() ? kMostHarmOnTokens : kInt8ErrorBound;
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
