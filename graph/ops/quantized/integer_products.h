// The quantized products with int32 sums, which quantized.h describes: their limits and sizes.
#pragma once

#include <cstdint>
#include <span>

#include "graph/op_def.h"

namespace npurt::integer {

// Up to this depth no sum wraps.
inline constexpr int64_t kMaxSafeDepth = 32768;

// Nor with an int32 bias below this.
inline double largest_safe_bias(int64_t depth) {
  return 0x1p31 - 255.0 * 255.0 * static_cast<double>(depth) - 1;
}

// Whether each group of a convolution with these weights fills whole panels and steps.
inline bool has_wide_groups(std::span<const int64_t> weights, int64_t groups) {
  return groups == 1 || (groups > 1 && weights[0] / groups % 16 == 0 && weights[1] % 4 == 0);
}

// Whether each channel has one filter of its own, in one or two dimensions.
inline bool is_depthwise(std::span<const int64_t> weights, int64_t groups) {
  return groups > 1 && weights.size() <= 4 && weights[0] == groups && weights[1] == 1;
}

// Other groups run quicker in float32.
inline bool has_tuned_groups(std::span<const int64_t> weights, int64_t groups) {
  return has_wide_groups(weights, groups) || is_depthwise(weights, groups);
}

}  // namespace npurt::integer

namespace npurt {

// MatMul's and Conv's rules, but for the dtypes. They return the result's sizes.
Dims matmul_size_rule(RuleContext& context);
Dims conv_size_rule(RuleContext& context);

}  // namespace npurt
