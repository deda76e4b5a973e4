#include "importers/hub/architectures/rotary_scaling.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <numbers>

namespace npurt::hub {
namespace {

constexpr double kTurn = 2 * std::numbers::pi;

// Long wavelengths are stretched by the factor, short ones are kept, and those between are blended.
void scale_as_llama3(const Config& parameters, double original, RotaryFrequencies& rotary) {
  const double factor = parameters.positive("factor");
  const double low = parameters.positive("low_freq_factor");
  const double high = parameters.positive("high_freq_factor");
  if (high < low) parameters.reject("high_freq_factor", "at least low_freq_factor");
  for (float& frequency : rotary.frequencies) {
    const double turns = original * frequency / kTurn;
    const double kept = turns <= low ? 0 : (turns >= high ? 1 : (turns - low) / (high - low));
    frequency = static_cast<float>(frequency * (kept + (1 - kept) / factor));
  }
}

// Peng et al., "YaRN": the same, but blended by the pairs' indices, and with sharper attention.
void scale_as_yarn(const Config& parameters, double theta, double original, RotaryFrequencies& rotary) {
  const double factor = parameters.positive("factor", static_cast<double>(rotary.context) / original);
  const auto magnitude = [&](double slope) { return factor <= 1 ? 1 : 0.1 * slope * std::log(factor) + 1; };
  const double slope = parameters.number("mscale", 0);
  const double divisor_slope = parameters.number("mscale_all_dim", 0);
  rotary.magnitude = parameters.positive("attention_factor", slope != 0 && divisor_slope != 0
                                                                 ? magnitude(slope) / magnitude(divisor_slope)
                                                                 : magnitude(1));

  const auto pairs = static_cast<double>(rotary.frequencies.size());
  const auto pair_with_turns = [&](std::string_view key, double fallback) {
    const double turns = parameters.number(key, 0) == 0 ? fallback : parameters.positive(key);
    return pairs * std::log(original / (turns * kTurn)) / std::log(theta);
  };
  double first = pair_with_turns("beta_fast", 32);
  double last = pair_with_turns("beta_slow", 1);
  if (parameters.flag("truncate", !parameters.is_null("truncate"))) {
    first = std::floor(first);
    last = std::ceil(last);
  }
  first = std::max(first, 0.0);
  last = std::min(last, 2 * pairs - 1);
  const double span = last == first ? 0.001 : last - first;
  for (double pair = 0; float& frequency : rotary.frequencies) {
    const double stretched = std::clamp((pair++ - first) / span, 0.0, 1.0);
    frequency = static_cast<float>(frequency * (1 - stretched + stretched / factor));
  }
  // Qwen's instructions add the scaling, and leave max_position_embeddings as it was.
  rotary.context =
      std::max(rotary.context, static_cast<int64_t>(std::min<double>(factor * original, Config::kMaxSize)));
  parameters.ignore("finetuned");
}

// Ding et al., "LongRoPE": each pair has a factor of its own.
void scale_as_longrope(const Config& parameters, double original, RotaryFrequencies& rotary) {
  const double factor = parameters.positive("factor", static_cast<double>(rotary.context) / original);
  rotary.magnitude = parameters.positive(
      "attention_factor", factor <= 1 ? 1 : std::sqrt(1 + std::log(factor) / std::log(original)));
  const auto divided_by = [&](std::string_view key) {
    const std::vector<double> divisors = parameters.numbers(key);
    std::vector<float> frequencies = rotary.frequencies;
    if (divisors.size() != frequencies.size() || std::ranges::min(divisors) < 1e-30)
      parameters.reject(key, fmt::format("a list of {} positive numbers", frequencies.size()));
    for (size_t pair = 0; pair < frequencies.size(); ++pair)
      frequencies[pair] = static_cast<float>(frequencies[pair] / divisors[pair]);
    return frequencies;
  };
  rotary.long_frequencies = divided_by("long_factor");
  rotary.frequencies = divided_by("short_factor");
  if (rotary.long_frequencies != rotary.frequencies) rotary.switch_length = static_cast<int64_t>(original);
}

}  // namespace

Config rotary_parameters(const Config& config) {
  const Config old = config.section("rope_scaling");
  return old.json().keys.empty() ? config.section("rope_parameters") : old;
}

RotaryFrequencies read_rotary(const Config& parameters, const RotaryDefaults& defaults) {
  const double theta = parameters.positive("rope_theta", defaults.theta);
  if (theta <= 1) parameters.reject("rope_theta", "above 1");
  RotaryFrequencies rotary{.context = defaults.context};
  // In float32 as the models were trained, since a late position multiplies the difference.
  for (int64_t element = 0; element < defaults.turned; element += 2) {
    const float exponent = static_cast<float>(element) / static_cast<float>(defaults.turned);
    rotary.frequencies.push_back(1 / std::pow(static_cast<float>(theta), exponent));
  }

  const std::string type = parameters.text("rope_type", parameters.text("type", "default"));
  const int64_t own_original = parameters.size("original_max_position_embeddings", defaults.context);
  const auto original =
      static_cast<double>(defaults.original_context != 0 ? defaults.original_context : own_original);
  if (type == "linear") {
    const auto factor = static_cast<float>(parameters.positive("factor"));
    for (float& frequency : rotary.frequencies) frequency /= factor;
  } else if (type == "dynamic") {
    parameters.positive("factor");  // It takes effect only beyond the context.
    rotary.ends_with_context = true;
  } else if (type == "llama3") {
    scale_as_llama3(parameters, original, rotary);
  } else if (type == "longrope" || (defaults.yarn_is_longrope && (type == "su" || type == "yarn"))) {
    scale_as_longrope(parameters, original, rotary);
  } else if (type == "yarn") {
    scale_as_yarn(parameters, theta, original, rotary);
  } else if (type != "default") {
    parameters.refuse(parameters.has("rope_type") ? "rope_type" : "type",
                      "npurt has default, dynamic, linear, llama3, longrope and yarn");
  }
  return rotary;
}

}  // namespace npurt::hub
