#include "formats/strided_view.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "base/checked.h"

namespace npurt {
namespace {

int64_t rank_of(const StridedView& view) {
  if (view.sizes.size() != view.strides.size()) {
    fail(kInvalid, "the shape {} cannot have the strides {}: give one for each axis", shape_text(view.sizes),
         shape_text(view.strides));
  }
  return std::ssize(view.sizes);
}

int64_t magnitude(int64_t stride) { return stride < 0 ? checked_mul(stride, -1) : stride; }

}  // namespace

StridedView dense_view(Shape sizes) {
  element_count(sizes);
  Shape strides = dense_strides(sizes);
  return {std::move(sizes), std::move(strides)};
}

StridedView sliced(StridedView view, int axis, int64_t first, int64_t count, int64_t step) {
  if (axis < 0 || axis >= rank_of(view))
    fail(kInvalid, "the shape {} has no axis {}", shape_text(view.sizes), axis);
  if (count < 0 || step == 0)
    fail(kInvalid, "a slice cannot have the length {} and the step {}", count, step);
  if (count > 0) {
    const int64_t last = checked_add(first, checked_mul(count - 1, step));
    if (std::min(first, last) < 0 || std::max(first, last) >= view.sizes[axis]) {
      fail(kInvalid, "the indices {} to {} leave axis {} of the shape {}", first, last, axis,
           shape_text(view.sizes));
    }
    view.offset = checked_add(view.offset, checked_mul(first, view.strides[axis]));
  }
  view.sizes[axis] = count;
  if (count > 1) view.strides[axis] = checked_mul(view.strides[axis], step);
  return view;
}

StridedView permuted(const StridedView& view, std::span<const int64_t> order) {
  Shape axes(rank_of(view));
  std::iota(axes.begin(), axes.end(), 0);
  if (!std::ranges::is_permutation(order, axes)) {
    fail(kInvalid, "{} is not an order of the axes of the shape {}", shape_text(order),
         shape_text(view.sizes));
  }
  StridedView result{.offset = view.offset};
  for (const int64_t axis : order) {
    result.sizes.push_back(view.sizes[axis]);
    result.strides.push_back(view.strides[axis]);
  }
  return result;
}

StridedView broadcast(const StridedView& view, Shape sizes) {
  element_count(sizes);
  const int64_t added = std::ssize(sizes) - rank_of(view);
  Shape strides(sizes.size(), 0);
  for (int64_t axis = 0; axis < std::ssize(view.sizes); ++axis) {
    if (added >= 0 && view.sizes[axis] == sizes[added + axis]) {
      strides[added + axis] = view.strides[axis];
    } else if (added < 0 || view.sizes[axis] != 1) {
      fail(kInvalid, "the shape {} does not broadcast to {}", shape_text(view.sizes), shape_text(sizes));
    }
  }
  return {std::move(sizes), std::move(strides), view.offset};
}

int64_t valid_size(const StridedView& view) {
  const int64_t rank = rank_of(view);
  if (element_count(view.sizes) == 0) return 0;
  int64_t size = 1;
  for (int64_t axis = 0; axis < rank; ++axis) {
    size = checked_add(size, magnitude(checked_mul(view.sizes[axis] - 1, view.strides[axis])));
  }
  return size;
}

int64_t required_size(const StridedView& view) {
  const int64_t size = valid_size(view);
  if (size == 0) return 0;
  int64_t lowest = view.offset;
  for (size_t axis = 0; axis < view.sizes.size(); ++axis) {
    lowest = checked_add(lowest, std::min<int64_t>((view.sizes[axis] - 1) * view.strides[axis], 0));
  }
  if (lowest < 0) {
    fail(kInvalid, "the shape {} with strides {} and offset {} reaches before the start of its buffer",
         shape_text(view.sizes), shape_text(view.strides), view.offset);
  }
  return checked_add(lowest, size);
}

bool matches(const StorageDesc& desc, const StridedView& view) {
  return view.sizes == desc.base_sizes && view.strides == desc.base_strides;
}

bool last_two_axes_transposed(const StridedView& view) {
  const int64_t rank = rank_of(view);
  if (rank < 2) return false;
  StridedView swapped = view;
  std::swap(swapped.sizes[rank - 2], swapped.sizes[rank - 1]);
  std::swap(swapped.strides[rank - 2], swapped.strides[rank - 1]);
  return swapped.strides == dense_strides(swapped.sizes);
}

bool may_overlap_itself(const StridedView& view) {
  if (valid_size(view) == 0) return false;
  std::vector<std::pair<int64_t, int64_t>> axes;
  for (size_t axis = 0; axis < view.sizes.size(); ++axis) {
    if (view.sizes[axis] > 1) axes.emplace_back(magnitude(view.strides[axis]), view.sizes[axis]);
  }
  std::ranges::sort(axes);
  int64_t reach = 0;
  for (const auto& [stride, size] : axes) {
    if (stride <= reach) return true;
    reach += stride * (size - 1);
  }
  return false;
}

}  // namespace npurt
