// The operands of IntegerMatMul and IntegerConv, for those who build or run them.
//
// They are MatMul, on operands of two axes or more, and Conv. The values are int8 or uint8 and the weights
// int8, each less its zero point, and a convolution's padding is the zero point. The sums are int32 and wrap.
//
// Without a scale the result is sums + bias, in int32. With one it is float32, and rounds at each step:
// (sums + bias) * scale for an int32 bias, and sums * scale + bias for a float32 one.
//
// The values have one zero point. The other operands have one element, or one for each column or output
// channel; a convolution's bias is a vector, as Conv's.
#pragma once

#include <cstdint>
#include <span>

#include "graph/op_def.h"

namespace npurt::integer {

enum Input { kValues, kWeights, kBias, kScale, kZeroPoint, kWeightZeroPoint };

// Up to this depth no sum wraps.
inline constexpr int64_t kMaxSafeDepth = 32768;

// Whether each group of a convolution with these weights fills whole panels and steps. Narrower groups, such
// as a depthwise convolution's, run quicker in float32.
inline bool has_wide_groups(std::span<const int64_t> weights, int64_t groups) {
  return groups == 1 || (groups > 1 && weights[0] / groups % 16 == 0 && weights[1] % 4 == 0);
}

}  // namespace npurt::integer

namespace npurt {

// MatMul's and Conv's rules, but for the dtypes. They return the result's sizes.
Dims matmul_size_rule(RuleContext& context);
Dims conv_size_rule(RuleContext& context);

}  // namespace npurt
