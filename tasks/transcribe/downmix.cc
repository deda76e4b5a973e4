#include "tasks/transcribe/downmix.h"

#include <algorithm>
#include <numeric>
#include <utility>

namespace npurt::tasks {
namespace {

constexpr int64_t kMixesPerSecond = 4;
constexpr int64_t kMostStretchSamples = 1 << 21;
constexpr size_t kFadesPerStretch = 10;
constexpr size_t kPointsPerStretch = 1000;
// A sum cancels if it has less than this share of its terms' powers. For two channels that are equally loud,
// that is a correlation below -0.8.
constexpr double kCancelledShare = 0.2;
// That of a 16-bit recording's last bit.
constexpr double kFaintestPower = 1e-9;
// Noise hides the phase of faint syllables, so a finding lasts for two seconds more.
constexpr int64_t kHeldStretches = 2 + 2 * kMixesPerSecond;
// Two channels that are about equally loud must not take turns.
constexpr double kKeptAdvantage = 4;

// [channels, channels]. It is of the differences between the means of quarter milliseconds, a band-pass
// filter that keeps an offset, hum and hiss from hiding the phase of speech.
std::vector<double> speech_band_covariance(std::span<const float> stretch, size_t channels, size_t step) {
  const size_t points = stretch.size() / channels / step;
  std::vector<double> covariance(channels * channels);
  std::vector<double> means(channels);
  std::vector<double> changes(channels);
  for (size_t point = 0; point < points; ++point) {
    for (size_t channel = 0; channel < channels; ++channel) {
      double sum = 0;
      for (size_t at = point * step; at < (point + 1) * step; ++at) sum += stretch[at * channels + channel];
      const double mean = sum / static_cast<double>(step);
      changes[channel] = point == 0 ? 0 : mean - means[channel];
      means[channel] = mean;
    }
    for (size_t a = 0; a < channels; ++a) {
      const double weighted = changes[a] / static_cast<double>(points);
      for (size_t b = 0; b < channels; ++b) covariance[a * channels + b] += weighted * changes[b];
    }
  }
  return covariance;
}

bool cancels(double power_of_sum, double sum_of_powers) {
  return sum_of_powers > kFaintestPower && power_of_sum < kCancelledShare * sum_of_powers;
}

}  // namespace

Downmix::Downmix(int64_t sample_rate, int64_t channels)
    : channels_(channels),
      stretch_frames_(std::max<int64_t>(
          std::min(sample_rate / kMixesPerSecond, kMostStretchSamples / channels), kFadesPerStretch)),
      powers_(channels),
      opposed_until_(channels * channels) {}

void Downmix::push(std::span<const float> input, std::vector<float>& output) {
  if (channels_ == 1) return void(output.insert(output.end(), input.begin(), input.end()));
  const size_t size = stretch_frames_ * channels_;
  while (!input.empty()) {
    const std::span<const float> part = input.first(std::min(input.size(), size - pending_.size() % size));
    pending_.insert(pending_.end(), part.begin(), part.end());
    input = input.subspan(part.size());
    if (pending_.size() % size == 0) find_opposed(std::span(pending_).last(size));
    if (pending_.size() < 2 * size) continue;
    mix(std::span(pending_).first(size), output);
    pending_.erase(pending_.begin(), pending_.begin() + static_cast<ptrdiff_t>(size));
  }
}

void Downmix::finish(std::vector<float>& output) {
  // A few samples may be opposite by chance.
  const size_t size = stretch_frames_ * channels_;
  if (const size_t rest = pending_.size() % size; rest >= size / 4)
    find_opposed(std::span(pending_).last(rest));
  mix(pending_, output);
  pending_.clear();
}

void Downmix::find_opposed(std::span<const float> stretch) {
  const size_t step = std::max<size_t>(stretch_frames_ / kPointsPerStretch, 1);
  const std::vector<double> covariance = speech_band_covariance(stretch, channels_, step);
  for (size_t channel = 0; channel < channels_; ++channel)
    powers_[channel] = covariance[channel * (channels_ + 1)];
  // Several may cancel one, though no two of them do.
  const bool all_cancel = cancels(std::accumulate(covariance.begin(), covariance.end(), 0.0),
                                  std::accumulate(powers_.begin(), powers_.end(), 0.0));
  ++stretches_;
  for (size_t a = 0; a < channels_; ++a) {
    for (size_t b = 0; b < channels_; ++b) {
      const double shared = covariance[a * channels_ + b];
      const double both = powers_[a] + powers_[b];
      if (shared < 0 && (all_cancel || cancels(both + 2 * shared, both)))
        opposed_until_[a * channels_ + b] = stretches_ + kHeldStretches;
    }
  }
}

// From the loudest down, it keeps each channel that opposes none of those kept before.
std::vector<float> Downmix::choose_gains() const {
  const auto rank = [&](size_t channel) {
    return std::pair(-powers_[channel] * (!gains_.empty() && gains_[channel] != 0 ? kKeptAdvantage : 1),
                     channel);
  };
  std::vector<size_t> order(channels_);
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, {}, rank);
  std::vector<float> gains(channels_);
  for (const size_t channel : order) {
    const auto opposes = [&](size_t other) {
      return gains[other] != 0 && stretches_ < opposed_until_[channel * channels_ + other];
    };
    gains[channel] = std::ranges::none_of(order, opposes) ? 1 : 0;
  }
  return gains;
}

void Downmix::mix(std::span<const float> stretch, std::vector<float>& output) {
  std::vector<float> gains = choose_gains();
  const std::vector<float>& before = gains_.empty() ? gains : gains_;
  const size_t fade = stretch_frames_ / kFadesPerStretch;
  for (size_t at = 0; at < stretch.size() / channels_; ++at) {
    const float faded = static_cast<float>(std::min(at, fade)) / static_cast<float>(fade);
    float sum = 0;
    float total_gain = 0;
    for (size_t channel = 0; channel < channels_; ++channel) {
      const float gain = before[channel] + faded * (gains[channel] - before[channel]);
      sum += gain * stretch[at * channels_ + channel];
      total_gain += gain;
    }
    output.push_back(sum / total_gain);
  }
  gains_ = std::move(gains);
}

}  // namespace npurt::tasks
