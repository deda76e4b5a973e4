#include "formats/quantized/group_sizes.h"

#include "base/error.h"

namespace npurt {

void check_group_size(int64_t size) {
  if (size < 0 || size > kMaxGroupSize)
    fail(ErrorCode::kInvalidArgument, "the group size {} is not between 0 and {}", size, kMaxGroupSize);
}

int64_t pack_group_sizes(const GroupSizes& sizes) {
  for (const int64_t size : {sizes.m, sizes.n, sizes.k}) check_group_size(size);
  return sizes.m << 32 | sizes.n << 16 | sizes.k;
}

GroupSizes unpack_group_sizes(int64_t packed) {
  if (packed >> 48 != 0) {
    fail(ErrorCode::kInvalidArgument,
         "{} is not a packing of three group sizes; give m * 2^32 + n * 2^16 + k, each up to {}", packed,
         kMaxGroupSize);
  }
  return {packed >> 32, packed >> 16 & kMaxGroupSize, packed & kMaxGroupSize};
}

}  // namespace npurt
