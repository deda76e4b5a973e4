#include "importers/hub/architectures/log_mel.h"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "base/checked.h"

namespace npurt::hub {
namespace {

constexpr double kHighestHertz = 8000;
constexpr double kLeastPower = 1e-10;

// Slaney's scale is linear up to its knee, and logarithmic beyond.
constexpr double kKneeHertz = 1000;
constexpr double kKneeMel = 15;
double octaves_per_mel() { return std::log2(6.4) / 27; }

double hertz_of(double mel) {
  return kKneeHertz * (mel < kKneeMel ? mel / kKneeMel : std::exp2((mel - kKneeMel) * octaves_per_mel()));
}

// [2 bins, 1, frame]: the cosines and then the sines, in a periodic Hann window.
Tensor fourier_filters(int64_t frame, int64_t bins) {
  const Tensor filters = Tensor::allocate(DType::kF32, {2 * bins, 1, frame});
  const double step = 2 * std::numbers::pi / static_cast<double>(frame);
  for (int64_t at = 0; at < frame; ++at) {
    const double window = 0.5 - 0.5 * std::cos(step * static_cast<double>(at));
    for (int64_t bin = 0; bin < bins; ++bin) {
      const double angle = step * static_cast<double>(bin * at % frame);
      filters.as<float>()[bin * frame + at] = static_cast<float>(window * std::cos(angle));
      filters.as<float>()[(bins + bin) * frame + at] = static_cast<float>(window * std::sin(angle));
    }
  }
  return filters;
}

// [bands, bins, 1]: triangles of equal area.
Tensor mel_filters(const MelSettings& settings, int64_t bins) {
  const Tensor filters = Tensor::allocate(DType::kF32, {settings.bands, bins, 1});
  const double highest = kKneeMel + std::log2(kHighestHertz / kKneeHertz) / octaves_per_mel();
  const auto corner = [&](int64_t index) {
    return hertz_of(highest * static_cast<double>(index) / static_cast<double>(settings.bands + 1));
  };
  const int64_t last_bin = settings.frame_samples / 2;
  const int64_t nyquist = settings.sample_rate / 2;
  for (int64_t band = 0; band < settings.bands; ++band) {
    const double low = corner(band);
    const double middle = corner(band + 1);
    const double high = corner(band + 2);
    for (int64_t bin = 0; bin < bins; ++bin) {
      const double hertz = static_cast<double>(bin * nyquist) / static_cast<double>(last_bin);
      const double height = std::min((hertz - low) / (middle - low), (high - hertz) / (high - middle));
      filters.as<float>()[band * bins + bin] =
          bin > last_bin ? 0 : static_cast<float>(std::max(height, 0.0) * 2 / (high - low));
    }
  }
  return filters;
}

}  // namespace

ValueId log_mel_spectrogram(compose::Composer& graph, ValueId audio, const MelSettings& settings) {
  // In whole blocks of channels, so that the two halves are views. The further bins get no weight.
  const int64_t bins = round_up(settings.frame_samples / 2 + 1, 16);
  const ValueId parts = graph.add(
      "Conv", {graph.unsqueeze(audio, {1}), graph.constant(fourier_filters(settings.frame_samples, bins))},
      {{"strides", Shape{settings.hop}}});
  const auto squared = [&](int64_t half) {
    const ValueId part = graph.slice(parts, 1, half * bins, (half + 1) * bins);
    return graph.add("Mul", {part, part});
  };
  const ValueId power = graph.add("Add", {squared(0), squared(1)});
  const ValueId bands = graph.add("Conv", {power, graph.constant(mel_filters(settings, bins))});
  return graph.with_scalar("Mul", graph.add("Log", {graph.with_scalar("Max", bands, kLeastPower)}),
                           std::numbers::log10e);
}

}  // namespace npurt::hub
