#include "convert/trials/sensitive_layers.h"

#include <algorithm>
#include <cmath>

namespace npurt {
namespace {

// The trials together do about so many multiplications.
constexpr double kTrialsWork = 6e11;
constexpr double kFewestTrials = 4;
constexpr double kMostTrials = 64;
// Random tokens are nearer to real inputs than random floats are, so a layer gets more benefit of the doubt.
constexpr double kMostHarmOnTokens = 1.5 * kInt8ErrorBound;
// Outliers in float must leave at most this share of a trial's error. A smaller gain may be chance.
constexpr double kHelpfulShare = 0.8;

struct Trial {
  size_t first;
  size_t end;
  double work;
  std::vector<double> errors;  // In each of the baseline's cases.
};

// The layers' errors are taken to be independent, so their squares add up.
double summed_error(std::span<const Trial> trials, size_t case_index) {
  double squares = 0;
  for (const Trial& trial : trials) squares += trial.errors[case_index] * trial.errors[case_index];
  return std::sqrt(squares);
}

double work_of(std::span<const TriedLayer> layers) {
  double work = 0;
  for (const TriedLayer& layer : layers) work += layer.work;
  return work;
}

size_t trial_count(const Baseline& baseline, std::span<const TriedLayer> layers) {
  double work = 0;  // Of running every case.
  for (const Baseline::Case& each : baseline.cases()) {
    for (const TriedLayer& layer : layers)
      work += each.weights.contains(layer.weights) ? layer.work * static_cast<double>(each.runs.size()) : 0;
  }
  return std::min(layers.size(),
                  static_cast<size_t>(std::clamp(kTrialsWork / work, kFewestTrials, kMostTrials)));
}

struct Culprit {
  Trial* trial = nullptr;
  size_t case_index = 0;
};

// The trial that does the most harm in a case that needs a remedy, if any does. Harm is the error of a model
// whose every layer added as much for its work.
Culprit find_culprit(std::span<Trial> trials, std::span<const double> case_work,
                     std::span<const double> wanted, double most_harm) {
  Culprit culprit;
  double worst = 0;
  for (size_t i = 0; i < case_work.size(); ++i) {
    const bool is_far = summed_error(trials, i) > wanted[i];
    for (Trial& trial : trials) {
      const double harm = trial.errors[i] * std::sqrt(case_work[i] / trial.work);
      if (harm > worst && (harm > most_harm || is_far)) {
        worst = harm;
        culprit = {&trial, i};
      }
    }
  }
  return culprit;
}

}  // namespace

std::vector<Remedy> choose_remedies(const Baseline& baseline, std::span<const TriedLayer> layers,
                                    const RunTrial& run_trial, double harmless_error) {
  std::vector<Remedy> remedies(layers.size(), Remedy::kNone);
  if (layers.empty()) return remedies;
  const auto remedies_of = [&](const Trial& trial) {
    return std::span(remedies).subspan(trial.first, trial.end - trial.first);
  };
  const auto errors_with = [&](const Trial& trial, Remedy remedy) {
    std::vector<double> errors = run_trial(trial.first, std::vector(trial.end - trial.first, remedy));
    for (double& error : errors) error = std::min(error, 1.0);
    return errors;
  };
  double most_error = std::ranges::max(run_trial(0, remedies));

  std::vector<Trial> trials;
  std::vector<double> case_work(baseline.cases().size(), work_of(layers));
  for (size_t i = 0, count = trial_count(baseline, layers); i < count; ++i) {
    const size_t first = layers.size() * i / count;
    const size_t end = layers.size() * (i + 1) / count;
    Trial trial{first, end, work_of(layers.subspan(first, end - first))};
    trial.errors = errors_with(trial, Remedy::kNone);
    // Rounding always shows, unless these inputs leave the layers out or mask their results.
    if (std::ranges::max(trial.errors) == 0) {
      std::ranges::fill(remedies_of(trial), Remedy::kUntried);
      continue;
    }
    for (size_t k = 0; k < case_work.size(); ++k) {
      // A layer after a decision shows only in a trial of its own.
      most_error = std::max(most_error, trial.errors[k]);
      if (trial.errors[k] == 0) case_work[k] -= trial.work;  // It is on another route.
    }
    trials.push_back(std::move(trial));
  }
  if (most_error <= harmless_error) return remedies;

  const double most_harm = baseline.is_on_tokens() ? kMostHarmOnTokens : kInt8ErrorBound;
  std::vector<double> wanted(case_work.size(), kWantedError);  // Of each case's summed error.
  const auto treat_culprit = [&] {
    const auto [trial, k] = find_culprit(trials, case_work, wanted, most_harm);
    if (trial == nullptr) return false;
    const Remedy last = remedies[trial->first];
    const std::vector<double> errors =
        last == Remedy::kNone ? errors_with(*trial, Remedy::kFloatOutliers) : trial->errors;
    const bool helps = errors[k] < kHelpfulShare * trial->errors[k];
    const Remedy wider = last == Remedy::kFloat16 ? Remedy::kFloat32 : Remedy::kFloat16;
    std::ranges::fill(remedies_of(*trial), helps ? Remedy::kFloatOutliers : wider);
    trial->errors = helps ? errors : std::vector<double>(errors.size());
    return true;
  };
  while (treat_culprit()) {
  }

  // Errors may reinforce each other, and float16's, which were taken for 0, may count too.
  for (bool has_changed = true; has_changed;) {
    const std::vector<double> whole = run_trial(0, remedies);
    if (std::ranges::max(whole) <= kInt8ErrorBound) break;
    for (Trial& trial : trials) {
      if (remedies[trial.first] == Remedy::kFloat16 && std::ranges::max(trial.errors) == 0)
        trial.errors = errors_with(trial, Remedy::kFloat16);
    }
    for (size_t k = 0; k < whole.size(); ++k) {
      if (whole[k] > kInt8ErrorBound)
        wanted[k] = std::min(wanted[k], summed_error(trials, k) * kWantedError / std::min(whole[k], 1.0));
    }
    has_changed = false;
    while (treat_culprit()) has_changed = true;
  }
  return remedies;
}

}  // namespace npurt
