// A layout as data: how a tensor's axes are padded, split and ordered in row-major storage.
#pragma once

#include <cstdint>
#include <vector>

#include "formats/shape.h"

namespace npurt {

// Stands for an axis that a format has and the tensor lacks. Its only index is 0.
inline constexpr int kAbsentAxis = -1;

// One storage axis. The parts of one logical axis appear from the most significant to the least.
struct LayoutPart {
  int axis = 0;
  // A fixed length, or 0 in an axis's first part, which is as long as it takes to hold the axis.
  // Storage beyond the axis's end is padding, and is zero.
  int64_t block = 0;
  // Whether the storage sizes show this part and the one before it as a single axis.
  bool merged = false;

  bool operator==(const LayoutPart&) const = default;
};

// Outermost first. NC1HWC0 is {{0}, {1}, {2}, {3}, {1, 16}}.
using Layout = std::vector<LayoutPart>;

Layout plain_layout(int rank);

// The length of each part. Refuses a layout that does not hold every element exactly once.
Shape part_lengths(const Layout& layout, std::span<const int64_t> sizes);

}  // namespace npurt
