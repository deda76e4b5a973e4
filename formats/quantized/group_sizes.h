// How many elements share a scale along each axis of a quantized product [m, k] x [k, n].
#pragma once

#include <cstdint>

namespace npurt {

inline constexpr int64_t kMaxGroupSize = 65535;

// 0 means that the size is inferred from the scales' shape.
struct GroupSizes {
  int64_t m = 0;
  int64_t n = 0;
  int64_t k = 0;

  bool operator==(const GroupSizes&) const = default;
};

// Refuses a size outside [0, kMaxGroupSize].
void check_group_size(int64_t size);

// m * 2^32 + n * 2^16 + k
int64_t pack_group_sizes(const GroupSizes& sizes);
GroupSizes unpack_group_sizes(int64_t packed);

}  // namespace npurt
