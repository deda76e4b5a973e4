// Views of plain storage. They are only sizes and strides, so making one copies no element.
#pragma once

#include <span>

#include "formats/storage_desc.h"

namespace npurt {

// Element (i, j, ...) lies at offset + i * strides[0] + j * strides[1] + ..., counted in elements.
// Strides may be zero or negative.
struct StridedView {
  Shape sizes;
  Shape strides;
  int64_t offset = 0;

  bool operator==(const StridedView&) const = default;
};

StridedView dense_view(Shape sizes);

// Keeps `count` indices of one axis: first, first + step, and so on. The step may be negative.
StridedView sliced(StridedView view, int axis, int64_t first, int64_t count, int64_t step = 1);
// Axis i of the result is axis order[i] of `view`.
StridedView permuted(const StridedView& view, std::span<const int64_t> order);
// By NumPy's rule.
StridedView broadcast(const StridedView& view, Shape sizes);

// The elements from the view's lowest to its highest, or 0 if it is empty.
int64_t valid_size(const StridedView& view);
// The elements that storage must have to hold the view. Refuses one that starts before its storage.
int64_t required_size(const StridedView& view);

// Whether the view's sizes and strides are the descriptor's base sizes and strides.
bool matches(const StorageDesc& desc, const StridedView& view);
// Whether it is a dense tensor with its last two axes swapped.
bool last_two_axes_transposed(const StridedView& view);
// False only where it is certain that no two indices share an element.
bool may_overlap_itself(const StridedView& view);

}  // namespace npurt
