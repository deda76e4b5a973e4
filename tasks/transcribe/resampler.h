// Changes the rate of a stream of samples, with a polyphase low-pass filter.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

namespace npurt::tasks {

class Resampler {
 public:
  // Both rates are positive. Where they are equal, samples pass unchanged.
  Resampler(int64_t from_rate, int64_t to_rate);

  // Each appends to `output`. Its sample i stands at the time i / to_rate, however the input is cut, and in
  // all it lasts as long as the input, rounded up.
  void push(std::span<const float> input, std::vector<float>& output);
  void finish(std::vector<float>& output);

 private:
  void drain(std::vector<float>& output);

  int64_t down_;  // The rates, in lowest terms.
  int64_t up_;
  int64_t phases_ = 1;
  int64_t taps_ = 0;
  std::vector<float> filters_;  // [phases_ + 1, taps_]
  std::vector<float> pending_;  // The next output's taps start with its first.
  int64_t remainder_ = 0;       // So many parts in up_ of a sample, the next output lies past a whole one.
};

}  // namespace npurt::tasks
