// The Walsh-Hadamard transform, which spreads an outlier over its block before a row is quantized.
#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>

namespace npurt {

inline constexpr int64_t kHadamardBlock = 128;

// An axis is cut into blocks of 128, and what remains into falling powers of two. This is the size of the
// block that begins `remaining` elements before the axis ends.
constexpr int64_t hadamard_block(int64_t remaining) {
  return static_cast<int64_t>(std::bit_floor(static_cast<uint64_t>(std::min(remaining, kHadamardBlock))));
}

// Multiplies each block of rows of x [rows, columns] by Sylvester's matrix of 1 and -1, in place. Doing so
// twice multiplies a block by its size. The butterflies go from the shortest stride to the longest, and
// kernels keep to that order so as to round alike.
void hadamard_transform(float* x, int64_t rows, int64_t columns = 1);

}  // namespace npurt
