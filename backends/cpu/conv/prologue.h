// A step of bytecode that a convolution does itself, as it copies its blocked input: a scale and a shift for
// each channel, and then bounds or a leaky ReLU. Each part is optional.
#pragma once

#include <vector>

#include "backends/cpu/kernels.h"
#include "backends/cpu/vm/simd/channel_map.h"

namespace npurt::cpu {

class Prologue {
 public:
  // Whether `first` is such a step, for input 0 of `second`.
  static bool matches(const Plan& plan, const Step& first, const Step& second);

  // For a step whose producer matches.
  Prologue(const PreparedStep& step, const BindContext& context);

  // Where a plane is, before the prologue.
  const float* plane(std::byte* const* buffers, int64_t item, int64_t block) const;
  // For pixels of that plane.
  void apply(std::byte* const* buffers, int64_t item, int64_t block, const float* from, int64_t pixels,
             float* to) const;

 private:
  struct Operand {
    const float* at(std::byte* const* buffers, int64_t item, int64_t block) const;

    ValueId buffer = kNoValue;
    int64_t offset = 0;
    int64_t item_stride = 0;
    int64_t block_stride = 0;
  };

  Operand image_;
  Operand scales_;
  Operand shifts_;
  std::vector<float> slopes_;  // One for each lane, or none.
  float lowest_;
  float highest_;
  ChannelMap map_;
};

}  // namespace npurt::cpu
