// Whisper's mel spectrogram. Both of its products are convolutions, which no choice of weights narrows.
#pragma once

#include "graph/compose/composer.h"

namespace npurt::hub {

struct MelSettings {
  int64_t sample_rate;
  int64_t frame_samples;
  int64_t hop;
  int64_t bands;
};

// From [batch, samples] to the logarithm, to base 10, of each band's power: [batch, bands, frames]. The first
// frame starts with the first sample.
ValueId log_mel_spectrogram(compose::Composer& graph, ValueId audio, const MelSettings& settings);

}  // namespace npurt::hub
