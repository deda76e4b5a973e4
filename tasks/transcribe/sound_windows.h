// Reads a sound of any rate and channels as the windows that Whisper hears, and holds little more than one.
#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <vector>

#include "tasks/transcribe/downmix.h"
#include "tasks/transcribe/resampler.h"
#include "tasks/transcribe/whisper_settings.h"

namespace npurt::tasks {

struct Sound {
  int64_t sample_rate = 0;
  int64_t channels = 0;
  // Fills in the next samples, with the channels interleaved. Returns how many each channel got: 0 at the
  // end.
  std::function<size_t(std::span<float>)> read;
  // Goes back to the start. It may be empty.
  std::function<void()> rewind;
};

class SoundWindows {
 public:
  // The sound must outlive it.
  SoundWindows(const Sound& sound, const Framing& framing);

  // Moves to the window that starts at this frame, which is no earlier than the last. False past the sound's
  // end.
  bool move_to(int64_t frame);

  // As in transformers, a sound is lengthened with silence to one window, and then mirrored at both ends.
  std::span<const float> samples() const { return window_; }
  // How many of the window's frames belong to that.
  int64_t frames() const;
  // The part of samples() that is the sound's own.
  std::span<const float> heard() const;
  // In seconds: the whole sound's once its end has been read, and until then at least the window's end.
  double length() const { return static_cast<double>(end()) / static_cast<double>(framing_.sample_rate); }
  bool is_one_window() const { return has_ended_ && padded_end() / framing_.hop <= framing_.window_frames; }

 private:
  int64_t end() const { return first_ + std::ssize(held_); }
  int64_t padded_end() const { return std::max(end(), framing_.window_frames * framing_.hop); }
  void read_more();

  const Sound* sound_;
  Framing framing_;
  Resampler resampler_;
  Downmix downmix_;
  std::vector<float> block_;
  std::vector<float> mixed_;
  int64_t read_ = 0;  // At the sound's own rate.
  bool has_ended_ = false;
  std::vector<float> held_;  // At the model's rate, from the sample first_ on.
  int64_t first_ = 0;
  int64_t frame_ = 0;
  std::vector<float> window_;
};

}  // namespace npurt::tasks
