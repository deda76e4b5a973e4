// Rounds a float32 matrix [K, N] to a narrow type, with scales for groups of each column.
#pragma once

#include <optional>
#include <string_view>

#include "base/thread_pool.h"
#include "formats/tensor.h"

namespace npurt {

enum class WeightType { kF32, kF16, kBF16, kInt8, kInt4, kMxFp8, kMxFp4 };

// As npu-convert spells them.
WeightType weight_type_named(std::string_view name);
std::string_view weight_type_name(WeightType type);

// How much of a byte int8 weights use. Without a dot-product instruction, the kernel sums products in 16
// bits, which is exact only where the weights in a sum are small enough. The more that share one, the quicker
// it is.
enum class Int8Range {
  kQuads,  // 7 bits, and sums of four.
  kPairs,  // Sums of two. That leaves about 7.6 bits to normally distributed weights.
  kFull,
};

struct WeightFormat {
  WeightType type = WeightType::kF32;
  int64_t group_size = 0;  // The rows that share a scale; 0 for all of them.
  Int8Range range = Int8Range::kFull;

  bool operator==(const WeightFormat&) const = default;
};

struct WeightCodes {
  Tensor values;  // [K, N]
  Tensor scales;  // [groups, N]. The 16-bit floats have none.
};

// The matrix is finite and not empty. `importance`, unless empty, says how much each row's squared error
// counts in the search for int4 scales.
WeightCodes encode_weights(const Tensor& matrix, const WeightFormat& format, ThreadPool& pool,
                           std::span<const float> importance = {});

}  // namespace npurt
