// Signs in the samples themselves that there is no speech. Whisper writes words even for silence.
#pragma once

#include <cstdint>
#include <span>

namespace npurt::tasks {

// How many, from the first on, vary by no more than the dither of a 16-bit recording. The hundredth of a
// second at each end counts as silent, since resampling rings there.
size_t leading_silence(std::span<const float> samples, int64_t sample_rate);

// Whether their loudness hardly changes, as that of a hum or a hiss, where speech has syllables and pauses.
bool is_steady(std::span<const float> samples, int64_t sample_rate);

}  // namespace npurt::tasks
