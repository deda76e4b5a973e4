// Breaks the move between two placements of a tensor into nests of loops with constant strides.
// Offsets and strides count elements.
#pragma once

#include <cstdint>
#include <vector>

#include "formats/storage_desc.h"
#include "formats/strided_view.h"

namespace npurt {

// Where each element lies. An axis's index is written in mixed radix, and each digit has a stride.
struct Placement {
  struct Digit {
    int64_t weight;  // Divides the weight before it. An axis's last weight is 1.
    int64_t stride;
  };
  struct Axis {
    std::vector<Digit> digits;
    int64_t capacity = 1;  // Its size with the padding.
  };
  std::vector<Axis> axes;  // The tensor's, and then any that only the layout has.
  int64_t offset = 0;
};

Placement placement_of(const StorageDesc& desc);
Placement placement_of(const StridedView& view);

struct Loop {
  int64_t count = 1;
  int64_t source_stride = 0;
  int64_t target_stride = 0;
};

struct LoopNest {
  int64_t source_offset = 0;
  int64_t target_offset = 0;
  std::vector<Loop> loops;  // By falling target stride. None has one turn, and no two can be merged.
};

// Nests that together visit every element once.
std::vector<LoopNest> element_nests(const Shape& sizes, const Placement& source, const Placement& target);

// Nests that together visit all of the target's padding once. Their source side repeats the target's.
std::vector<LoopNest> padding_nests(Shape sizes, const Placement& target);

}  // namespace npurt
