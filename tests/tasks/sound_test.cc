#include <doctest/doctest.h>

#include <algorithm>
#include <cmath>
#include <numbers>
#include <vector>

#include "tasks/transcribe/resampler.h"

namespace npurt::tasks {
namespace {

std::vector<float> tone(double hertz, int64_t rate, int64_t count) {
  std::vector<float> samples(count);
  for (int64_t at = 0; at < count; ++at)
    samples[at] = static_cast<float>(std::sin(2 * std::numbers::pi * hertz * double(at) / double(rate)));
  return samples;
}

std::vector<float> at_16_khz(std::span<const float> samples, int64_t rate, size_t piece) {
  Resampler resampler(rate, 16000);
  std::vector<float> result;
  for (size_t at = 0; at < samples.size(); at += piece)
    resampler.push(samples.subspan(at, std::min(piece, samples.size() - at)), result);
  resampler.finish(result);
  return result;
}

// Away from the ends, where the tone starts and stops.
double largest_difference(const std::vector<float>& a, const std::vector<float>& b) {
  double largest = 0;
  for (size_t at = a.size() / 4; at < a.size() * 3 / 4; ++at)
    largest = std::max<double>(largest, std::abs(a[at] - b[at]));
  return largest;
}

TEST_CASE("resampling keeps a tone below both Nyquist frequencies, and takes 80 dB off one above") {
  for (const int64_t rate : {1000, 8000, 11025, 15999, 16000, 22050, 44100, 44101, 48000, 192000}) {
    CAPTURE(rate);
    const int64_t count = rate / 4 + 1;
    const int64_t length = (count * 16000 + rate - 1) / rate;
    for (const double share : {0.01, 0.5, 0.87}) {
      const double hertz = share * double(std::min<int64_t>(rate, 16000)) / 2;
      const std::vector<float> result = at_16_khz(tone(hertz, rate, count), rate, 1000);
      REQUIRE(std::ssize(result) == length);
      CHECK(largest_difference(result, tone(hertz, 16000, length)) < 2e-4);
    }
    for (const double hertz : {8020.0, 11000.0}) {
      if (2 * hertz >= double(rate)) continue;
      CHECK(largest_difference(at_16_khz(tone(hertz, rate, count), rate, 1000), std::vector<float>(length)) <
            1e-4);
    }
  }
}

TEST_CASE("resampling does not depend on how the input is cut") {
  const std::vector<float> samples = tone(440, 44100, 2000);
  for (const int64_t rate : {8000, 44100})
    CHECK(at_16_khz(samples, rate, 1) == at_16_khz(samples, rate, 2000));
  CHECK(at_16_khz({}, 44100, 1).empty());
  CHECK(at_16_khz(std::span(samples).first(1), 48000, 1).size() == 1);
}

}  // namespace
}  // namespace npurt::tasks
