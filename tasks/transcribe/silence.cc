#include "tasks/transcribe/silence.h"

#include <algorithm>
#include <limits>

namespace npurt::tasks {
namespace {

constexpr float kDitherSpan = 4.0F / 32768;
// Loudness is taken over a syllable's length, and may vary by 6 dB.
constexpr int64_t kStretchesPerSecond = 8;
constexpr double kSteadyPowerRatio = 4;

double variance_of(std::span<const float> samples) {
  double sum = 0;
  double squares = 0;
  for (const double sample : samples) {
    sum += sample;
    squares += sample * sample;
  }
  const auto count = static_cast<double>(samples.size());
  return (squares - sum * sum / count) / count;
}

}  // namespace

size_t leading_silence(std::span<const float> samples, int64_t sample_rate) {
  const size_t edge = sample_rate / 100;
  float low = std::numeric_limits<float>::infinity();
  float high = -low;
  for (size_t at = edge; at + edge < samples.size(); ++at) {
    low = std::min(low, samples[at]);
    high = std::max(high, samples[at]);
    if (high - low > kDitherSpan) return at;
  }
  return samples.size();
}

bool is_steady(std::span<const float> samples, int64_t sample_rate) {
  const size_t stretch = sample_rate / kStretchesPerSecond;
  double least = std::numeric_limits<double>::infinity();
  double most = 0;
  for (; samples.size() >= stretch; samples = samples.subspan(stretch)) {
    const double power = variance_of(samples.first(stretch));
    least = std::min(least, power);
    most = std::max(most, power);
  }
  return most <= kSteadyPowerRatio * least;
}

}  // namespace npurt::tasks
