// Mixes a stream's channels into one. That is their plain average, except where channels in opposite phase
// would cancel in it: there the quieter one is left out. Unlike inverting it, that cannot cancel what the two
// have in phase, so the choice may begin early and last through pauses.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

namespace npurt::tasks {

class Downmix {
 public:
  // Both are positive.
  Downmix(int64_t sample_rate, int64_t channels);

  // `input` is whole frames, with the channels interleaved. Each appends to `output`, which lags by up to
  // half a second and does not depend on how the input is cut.
  void push(std::span<const float> input, std::vector<float>& output);
  void finish(std::vector<float>& output);

 private:
  void find_opposed(std::span<const float> stretch);
  std::vector<float> choose_gains() const;
  void mix(std::span<const float> stretch, std::vector<float>& output);

  size_t channels_;
  size_t stretch_frames_;       // The channels are chosen once for so many.
  std::vector<float> pending_;  // The stretch to mix next, and the one that is looked ahead to.
  int64_t stretches_ = 0;       // That have been looked at.
  std::vector<double> powers_;  // Of each channel, in the last of those.
  // [channels_, channels_]: a pair counts as opposed while stretches_ is less.
  std::vector<int64_t> opposed_until_;
  std::vector<float> gains_;  // 0 or 1 for each channel, in the last stretch that was mixed.
};

}  // namespace npurt::tasks
