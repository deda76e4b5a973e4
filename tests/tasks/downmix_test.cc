#include "tasks/transcribe/downmix.h"

#include <doctest/doctest.h>

#include <algorithm>
#include <cmath>
#include <functional>
#include <numbers>
#include <random>
#include <span>
#include <vector>

namespace npurt::tasks {
namespace {

// A function of the time in seconds.
using Signal = std::function<double(double)>;

constexpr int64_t kMixRate = 16000;

double sine(double hertz, double time) { return std::sin(2 * std::numbers::pi * hertz * time); }
double voice(double time) { return 0.2 * (sine(310, time) + sine(743, time)); }
double other_voice(double time) { return 0.2 * (sine(467, time) + sine(1130, time)); }

Signal voice_times(double gain) {
  return [gain](double time) { return gain * voice(time); };
}

Signal hiss(double level, unsigned seed) {
  return [level, random = std::mt19937(seed)](double) mutable {
    return std::uniform_real_distribution(-level, level)(random);
  };
}

std::vector<float> recorded(const std::vector<Signal>& channels, double seconds, int64_t rate = kMixRate) {
  std::vector<float> samples;
  for (int64_t at = 0; double(at) < seconds * double(rate); ++at) {
    for (const Signal& channel : channels) samples.push_back(float(channel(double(at) / double(rate))));
  }
  return samples;
}

std::vector<float> downmixed(std::span<const float> samples, size_t channels, int64_t rate = kMixRate,
                             size_t piece = 777) {
  Downmix downmix(rate, int64_t(channels));
  std::vector<float> result;
  for (size_t at = 0; at < samples.size(); at += piece * channels)
    downmix.push(samples.subspan(at, std::min(piece * channels, samples.size() - at)), result);
  downmix.finish(result);
  return result;
}

std::vector<float> plain_average(std::span<const float> samples, size_t channels) {
  std::vector<float> result(samples.size() / channels);
  for (size_t at = 0; at < samples.size(); ++at) result[at / channels] += samples[at];
  for (float& sample : result) sample /= float(channels);
  return result;
}

// The size of the factor with which a signal is in that part of a mix.
double gain_of(const Signal& signal, const std::vector<float>& mix, double start, double end) {
  double shared = 0;
  double own = 0;
  for (auto at = int64_t(start * kMixRate); at < int64_t(end * kMixRate); ++at) {
    const double sample = signal(double(at) / kMixRate);
    shared += sample * mix.at(at);
    own += sample * sample;
  }
  return std::abs(shared / own);
}

TEST_CASE("a downmix of channels that do not cancel is exactly their average") {
  const Signal wide = [](double time) { return other_voice(time) - 0.8 * voice(time); };
  const Signal offset = [](double time) { return 0.01 * voice(time) + 0.5 * (1 + sine(2, time)); };
  const Signal opposite_offset = [](double time) { return 0.01 * voice(time) - 0.5 * (1 + sine(2, time)); };
  const std::vector<std::vector<Signal>> cases = {{voice},
                                                  {voice, voice},
                                                  {voice, other_voice},
                                                  {voice, wide},
                                                  {voice, voice_times(0)},
                                                  {voice, voice_times(-0.3)},
                                                  {voice_times(3e-5), voice_times(-3e-5)},
                                                  {offset, opposite_offset},
                                                  {hiss(0.1, 1), hiss(0.1, 2)},
                                                  {voice, wide, other_voice, hiss(0.1, 1), voice_times(0)}};
  for (size_t index = 0; index < cases.size(); ++index) {
    CAPTURE(index);
    for (const double seconds : {0.0, 0.001, 0.25, 0.5, 1.0001}) {
      const std::vector<float> samples = recorded(cases[index], seconds);
      CHECK(downmixed(samples, cases[index].size()) == plain_average(samples, cases[index].size()));
    }
  }
}

TEST_CASE("a downmix of two opposite channels is the louder one") {
  for (const int64_t rate : {1000, 8000, 44100, 192000}) {
    CAPTURE(rate);
    for (const double seconds : {0.1, 0.9}) {
      const std::vector<float> expected = recorded({voice}, seconds, rate);
      CHECK(downmixed(recorded({voice, voice_times(-1)}, seconds, rate), 2, rate) == expected);
      CHECK(downmixed(recorded({voice_times(-0.7), voice}, seconds, rate), 2, rate) == expected);
    }
  }
}

TEST_CASE("a downmix keeps a voice that is nearly opposite, or among more channels") {
  const Signal hummed = [](double time) { return 0.3 + 0.3 * sine(50, time) + voice(time); };
  const Signal hummed_opposite = [](double time) { return 0.3 + 0.3 * sine(50, time) - voice(time); };
  const Signal noisy_opposite = [noise = hiss(0.2, 1)](double time) { return noise(time) - voice(time); };
  const Signal late_opposite = [](double time) { return -voice(time - 5e-5); };
  const Signal third = voice_times(-1.0 / 3);
  const std::vector<std::vector<Signal>> cases = {{hummed, hummed_opposite},
                                                  {voice, noisy_opposite},
                                                  {voice, late_opposite},
                                                  {voice, voice_times(-1), voice_times(-1), voice},
                                                  {third, third, voice, third}};
  for (size_t index = 0; index < cases.size(); ++index) {
    CAPTURE(index);
    const std::vector<float> mix = downmixed(recorded(cases[index], 1), cases[index].size());
    CHECK(gain_of(voice, mix, 0, 1) == doctest::Approx(1).epsilon(0.02));
  }
  const Signal loud = [](double time) { return 2 * other_voice(time); };
  const std::vector<float> mix = downmixed(recorded({voice, loud, voice_times(-1)}, 1), 3);
  CHECK(gain_of(voice, mix, 0, 1) == doctest::Approx(0.5).epsilon(0.01));
  CHECK(gain_of(loud, mix, 0, 1) == doctest::Approx(0.5).epsilon(0.01));
}

TEST_CASE("a downmix follows a phase that changes, without a gap or a click") {
  // The left channel has an offset, which a sudden change of channels would turn into a step.
  const Signal left = [](double time) { return voice(time) + 0.9; };
  const Signal right = [](double time) { return (time >= 1.1 && time < 2.4 ? -0.9 : 1) * voice(time); };
  const std::vector<float> samples = recorded({left, right}, 6);
  const std::vector<float> mix = downmixed(samples, 2);
  const std::vector<float> average = plain_average(samples, 2);
  REQUIRE(mix.size() == average.size());
  CHECK(std::equal(mix.begin(), mix.begin() + kMixRate / 2, average.begin()));
  CHECK(std::equal(mix.end() - kMixRate, mix.end(), average.end() - kMixRate));
  double largest_step = 0;
  double before = 0.45;
  for (size_t at = 0; at < mix.size(); ++at) {
    const double rest = mix[at] - voice(double(at) / kMixRate);
    largest_step = std::max(largest_step, std::abs(rest - before));
    before = rest;
  }
  CHECK(largest_step < 0.003);
  CHECK(mix == downmixed(samples, 2, kMixRate, 1));
  CHECK(mix == downmixed(samples, 2, kMixRate, samples.size()));
}

TEST_CASE("a downmix hears either channel alone just after they were opposite") {
  const Signal left = [](double time) { return time < 1 ? voice(time) : 0; };
  const Signal right = [](double time) { return time < 1 ? -voice(time) : other_voice(time); };
  CHECK(gain_of(other_voice, downmixed(recorded({left, right}, 2), 2), 1, 2) == doctest::Approx(1));
}

TEST_CASE("a downmix holds back no more than half a second") {
  const std::vector<float> samples = recorded({voice, voice_times(-1)}, 0.1);
  Downmix downmix(kMixRate, 2);
  std::vector<float> mix;
  for (int64_t count = 1; count < 30; ++count) {
    downmix.push(samples, mix);
    CHECK(count * std::ssize(samples) / 2 - std::ssize(mix) <= kMixRate / 2);
  }
}

}  // namespace
}  // namespace npurt::tasks
