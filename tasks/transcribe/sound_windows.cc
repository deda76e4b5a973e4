#include "tasks/transcribe/sound_windows.h"

#include <algorithm>
#include <cmath>

#include "base/error.h"

namespace npurt::tasks {
namespace {

// Beyond these a header is damaged, and a small file could ask for hours of work or a vast filter.
constexpr int64_t kLowestRate = 1000;
constexpr int64_t kHighestRate = 1'536'000;
constexpr int64_t kMostChannels = 1024;
// A mix may overshoot 1, but on a scale of integers Whisper writes nonsense.
constexpr float kLoudestSample = 64;
constexpr int64_t kBlockSamples = 1 << 15;

int64_t checked_rate(int64_t rate) {
  if (rate < kLowestRate || rate > kHighestRate)
    fail(kInvalid, "the sample rate is {} Hz, and must be from {} to {}", rate, kLowestRate, kHighestRate);
  return rate;
}

int64_t checked_channels(int64_t channels) {
  if (channels < 1 || channels > kMostChannels)
    fail(kInvalid, "the sound has {} channels, and must have from 1 to {}", channels, kMostChannels);
  return channels;
}

}  // namespace

SoundWindows::SoundWindows(const Sound& sound, const Framing& framing)
    : sound_(&sound),
      framing_(framing),
      resampler_(checked_rate(sound.sample_rate), checked_rate(framing.sample_rate)),
      downmix_(sound.sample_rate, checked_channels(sound.channels)),
      block_(kBlockSamples / sound.channels * sound.channels),
      window_(framing.window_samples()) {}

void SoundWindows::read_more() {
  const size_t channels = sound_->channels;
  const size_t count = sound_->read(block_);
  if (count > block_.size() / channels) fail(kInvalid, "the sound gave more samples than it was asked for");
  has_ended_ = count == 0;
  for (size_t at = 0; at < count * channels; ++at) {
    if (std::abs(block_[at]) <= kLoudestSample) continue;
    const size_t frame = read_ + at / channels;
    fail(kInvalid,
         "the sound has a sample of {} at {:.3f} s; samples lie from -1 to 1, so divide 16-bit ones by 32768",
         block_[at], static_cast<double>(frame) / static_cast<double>(sound_->sample_rate));
  }
  read_ += static_cast<int64_t>(count);
  mixed_.clear();
  downmix_.push(std::span(block_).first(count * channels), mixed_);
  if (has_ended_) downmix_.finish(mixed_);
  resampler_.push(mixed_, held_);
  if (has_ended_) resampler_.finish(held_);
}

bool SoundWindows::move_to(int64_t frame) {
  frame_ = frame;
  const int64_t start = frame * framing_.hop - framing_.frame_samples / 2;
  // A frame's worth stays, which the mirror at the sound's end may need.
  const int64_t passed = std::clamp<int64_t>(start - framing_.frame_samples - first_, 0, std::ssize(held_));
  held_.erase(held_.begin(), held_.begin() + passed);
  first_ += passed;
  while (!has_ended_ && end() < start + std::ssize(window_) + framing_.hop) read_more();
  if (frame * framing_.hop >= end() || frames() <= 0) return false;

  const int64_t mirror = padded_end() - 1;
  for (int64_t at = 0; at < std::ssize(window_); ++at) {
    const int64_t source = mirror - std::abs(mirror - std::abs(start + at));
    window_[at] = source >= first_ && source < end() ? held_[source - first_] : 0;
  }
  return true;
}

int64_t SoundWindows::frames() const {
  return std::min(framing_.window_frames, padded_end() / framing_.hop - frame_);
}

std::span<const float> SoundWindows::heard() const {
  const std::span<const float> rest = samples().subspan(framing_.frame_samples / 2);
  return rest.first(std::min<int64_t>(std::ssize(rest), end() - frame_ * framing_.hop));
}

}  // namespace npurt::tasks
