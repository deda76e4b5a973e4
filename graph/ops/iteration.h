// The loops that references share: over indices, over strided views, and copies between such views.
// Offsets and strides count elements, and a stride may be zero or negative.
#pragma once

#include <span>

#include "base/function_ref.h"
#include "formats/tensor.h"

namespace npurt {

// Steps `index` in row-major order. After the last one it returns false and leaves zeros.
bool next_index(std::span<int64_t> index, std::span<const int64_t> sizes);

// A tensor seen as [outer, size, inner] around one axis.
struct AroundAxis {
  AroundAxis(std::span<const int64_t> shape, int64_t axis);
  int64_t at(int64_t before, int64_t along, int64_t after) const {
    return (before * size + along) * inner + after;
  }

  int64_t outer;
  int64_t size;
  int64_t inner;
};

// The strides with which a dense tensor of `shape` is read when it is broadcast to `rank` axes.
Shape broadcast_strides(std::span<const int64_t> shape, size_t rank);

// A stretch of the innermost axis: in view v, element i lies at offsets[v] + i * steps[v].
struct Run {
  int64_t at(size_t view, int64_t i) const { return offsets[view] + i * steps[view]; }

  Shape offsets;
  Shape steps;
  int64_t length = 0;
};

// Covers `sizes` in row-major order, with one set of strides for each view. Axes are merged wherever
// all views allow it, so the runs are as long as they can be.
void for_each_run(std::span<const int64_t> sizes, const std::vector<Shape>& strides,
                  FunctionRef<void(const Run&)> visit);

// The tensors have the same dtype.
void copy_elements(const Tensor& source, int64_t from, const Tensor& target, int64_t to, int64_t count);

struct StridedView {
  const Tensor& tensor;
  int64_t offset;
  Shape strides;
};

inline StridedView whole(const Tensor& tensor) { return {tensor, 0, dense_strides(tensor.shape)}; }

void copy_strided(std::span<const int64_t> sizes, const StridedView& source, const StridedView& target);

// Sets every element to the first one of `value`.
void fill_with(const Tensor& value, const Tensor& target);
void fill_zeros(const Tensor& target);

// Wraps a negative run-time index once, and refuses one that is out of range.
int64_t checked_index(int64_t index, int64_t size);

}  // namespace npurt
