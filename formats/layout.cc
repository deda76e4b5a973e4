#include "formats/layout.h"

#include <algorithm>

#include "base/checked.h"

namespace npurt {
namespace {

// For each axis, the position of its most significant part.
Shape first_parts(const Layout& layout, std::span<const int64_t> sizes) {
  if (!layout.empty() && layout[0].merged) fail(kInvalid, "a layout's first part has nothing to merge with");
  Shape first(sizes.size(), -1);
  for (int64_t i = 0; i < std::ssize(layout); ++i) {
    const LayoutPart& part = layout[i];
    if (part.axis < kAbsentAxis || part.axis >= std::ssize(sizes)) {
      fail(kInvalid, "the layout names axis {}, which the shape {} lacks", part.axis, shape_text(sizes));
    }
    const bool inner = part.axis != kAbsentAxis && first[part.axis] >= 0;
    if (part.block < (inner ? 1 : 0)) {
      fail(kInvalid,
           "part {} of the layout has the length {}; it must be positive, or 0 in an axis's first part", i,
           part.block);
    }
    if (part.axis != kAbsentAxis && !inner) first[part.axis] = i;
  }
  if (const auto missing = std::ranges::find(first, -1); missing != first.end()) {
    fail(kInvalid, "the layout leaves out axis {} of the shape {}", missing - first.begin(),
         shape_text(sizes));
  }
  return first;
}

}  // namespace

Layout plain_layout(int rank) {
  Layout layout(rank);
  for (int axis = 0; axis < rank; ++axis) layout[axis].axis = axis;
  return layout;
}

Shape part_lengths(const Layout& layout, std::span<const int64_t> sizes) {
  element_count(sizes);
  const Shape first = first_parts(layout, sizes);
  Shape lengths(layout.size());
  Shape capacity(sizes.size(), 1);
  for (size_t i = 0; i < layout.size(); ++i) {
    lengths[i] = std::max<int64_t>(layout[i].block, 1);
    if (const int axis = layout[i].axis; axis != kAbsentAxis)
      capacity[axis] = checked_mul(capacity[axis], lengths[i]);
  }
  for (size_t axis = 0; axis < sizes.size(); ++axis) {
    if (layout[first[axis]].block == 0) {
      lengths[first[axis]] = ceil_div(sizes[axis], capacity[axis]);
    } else if (capacity[axis] < sizes[axis]) {
      fail(kInvalid, "the layout holds {} indices of axis {}, too few for the shape {}", capacity[axis], axis,
           shape_text(sizes));
    }
  }
  element_count(lengths);
  return lengths;
}

}  // namespace npurt
