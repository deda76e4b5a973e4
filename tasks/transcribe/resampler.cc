#include "tasks/transcribe/resampler.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numbers>
#include <numeric>

namespace npurt::tasks {
namespace {

// A sinc in a Kaiser window. It is flat up to 0.88 of the lower rate's Nyquist frequency, and takes 80 dB off
// whatever lies beyond that frequency: as much as Whisper's spectrogram spans.
constexpr double kCutoff = 0.94;
constexpr double kZeroCrossings = 42;
constexpr double kKaiserBeta = 8;
// Rates with more phases than this interpolate between two filters, which errs by less than that.
constexpr int64_t kMostPhases = 320;
// Independent sums, which a compiler keeps in vectors.
constexpr int64_t kSums = 16;

double bessel_i0(double x) {
  double sum = 1;
  double term = 1;
  for (double k = 1; term > 1e-12 * sum; ++k) {
    term *= x * x / (4 * k * k);
    sum += term;
  }
  return sum;
}

// `x` counts zero crossings from the middle.
double windowed_sinc(double x) {
  const double inside = 1 - x * x / (kZeroCrossings * kZeroCrossings);
  if (inside <= 0) return 0;
  const double angle = std::numbers::pi * x;
  return (x == 0 ? 1 : std::sin(angle) / angle) * bessel_i0(kKaiserBeta * std::sqrt(inside));
}

float filtered(const float* filter, const float* samples, int64_t taps) {
  std::array<float, kSums> sums{};
  for (int64_t tap = 0; tap < taps; tap += kSums) {
#pragma GCC unroll 16
    for (int64_t lane = 0; lane < kSums; ++lane) sums[lane] += filter[tap + lane] * samples[tap + lane];
  }
  return std::accumulate(sums.begin(), sums.end(), 0.0F);
}

}  // namespace

Resampler::Resampler(int64_t from_rate, int64_t to_rate)
    : down_(from_rate / std::gcd(from_rate, to_rate)), up_(to_rate / std::gcd(from_rate, to_rate)) {
  if (down_ == up_) return;
  const double bandwidth = kCutoff * std::min(1.0, static_cast<double>(up_) / static_cast<double>(down_));
  phases_ = std::min(up_, kMostPhases);
  taps_ = static_cast<int64_t>(std::ceil(2 * kZeroCrossings / bandwidth / kSums)) * kSums;
  const int64_t middle = taps_ / 2 - 1;
  std::vector<double> filter(taps_);
  for (int64_t phase = 0; phase <= phases_; ++phase) {
    const double fraction = static_cast<double>(phase) / static_cast<double>(phases_);
    for (int64_t tap = 0; tap < taps_; ++tap)
      filter[tap] = windowed_sinc((static_cast<double>(tap - middle) - fraction) * bandwidth);
    const double gain = std::accumulate(filter.begin(), filter.end(), 0.0);
    for (const double weight : filter) filters_.push_back(static_cast<float>(weight / gain));
  }
  pending_.resize(middle);
}

void Resampler::push(std::span<const float> input, std::vector<float>& output) {
  std::vector<float>& target = taps_ == 0 ? output : pending_;
  target.insert(target.end(), input.begin(), input.end());
  if (taps_ != 0) drain(output);
}

void Resampler::finish(std::vector<float>& output) {
  if (taps_ == 0) return;
  pending_.resize(pending_.size() + taps_ / 2);
  drain(output);
}

// A step is far shorter than the filter, so it never passes the end of what is pending.
void Resampler::drain(std::vector<float>& output) {
  int64_t first = 0;
  while (first + taps_ <= std::ssize(pending_)) {
    const float* filter = &filters_[remainder_ * phases_ / up_ * taps_];
    float sample = filtered(filter, &pending_[first], taps_);
    if (const int64_t beyond = remainder_ * phases_ % up_; beyond != 0) {
      const float share = static_cast<float>(beyond) / static_cast<float>(up_);
      sample += share * (filtered(filter + taps_, &pending_[first], taps_) - sample);
    }
    output.push_back(sample);
    remainder_ += down_;
    first += remainder_ / up_;
    remainder_ %= up_;
  }
  pending_.erase(pending_.begin(), pending_.begin() + first);
}

}  // namespace npurt::tasks
