// Builds the row-major offsets of a grid of samples, one axis at a time.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

namespace npurt {

inline constexpr int64_t kOutside = -1;

// Pairs every one of `offsets` (at first {0}) with every coordinate on the next axis, which has
// `size` elements. A sample that leaves any axis is kOutside.
inline std::vector<int64_t> extend_offsets(std::span<const int64_t> offsets, int64_t size,
                                           std::span<const int64_t> coordinates) {
  std::vector<int64_t> extended;
  extended.reserve(offsets.size() * coordinates.size());
  for (const int64_t offset : offsets) {
    for (const int64_t coordinate : coordinates) {
      const bool inside = offset != kOutside && coordinate >= 0 && coordinate < size;
      extended.push_back(inside ? offset * size + coordinate : kOutside);
    }
  }
  return extended;
}

}  // namespace npurt
