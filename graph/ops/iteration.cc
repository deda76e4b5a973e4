#include "graph/ops/iteration.h"

#include <algorithm>

#include "base/error.h"
#include "formats/copy/transpose.h"
#include "formats/element.h"

namespace npurt {
namespace {

template <size_t kBytes>
void copy_spaced(const std::byte* source, std::byte* target, const Run& run) {
  constexpr int64_t kSize = kBytes;
  for (int64_t i = 0; i < run.length; ++i) {
    std::memcpy(target + run.at(1, i) * kSize, source + run.at(0, i) * kSize, kBytes);
  }
}

void copy_run(const Tensor& source, const Tensor& target, const Run& run) {
  if (run.steps[0] == 1 && run.steps[1] == 1) {
    return copy_elements(source, run.offsets[0], target, run.offsets[1], run.length);
  }
  switch (dtype_bits(source.dtype)) {
    case 8:
      return copy_spaced<1>(source.data, target.data, run);
    case 16:
      return copy_spaced<2>(source.data, target.data, run);
    case 32:
      return copy_spaced<4>(source.data, target.data, run);
    case 64:
      return copy_spaced<8>(source.data, target.data, run);
    default:
      for (int64_t i = 0; i < run.length; ++i) copy_elements(source, run.at(0, i), target, run.at(1, i), 1);
  }
}

// Element by element, a transposition misses the cache each time.
bool copy_if_transposition(std::span<const int64_t> sizes, const StridedView& source,
                           const StridedView& target) {
  constexpr int64_t kTile = 64;
  const int64_t bytes = dtype_bits(source.tensor.dtype) / 8;
  if (sizes.size() != 2 || bytes == 0 || source.tensor.data == target.tensor.data) return false;
  const int64_t source_stride = source.strides[1];
  const int64_t target_stride = target.strides[0];
  if (source.strides[0] != 1 || target.strides[1] != 1 || source_stride < sizes[0] ||
      target_stride < sizes[1])
    return false;
  for (int64_t row = 0; row < sizes[0]; row += kTile) {
    for (int64_t column = 0; column < sizes[1]; column += kTile) {
      transpose(bytes, std::min(kTile, sizes[1] - column), std::min(kTile, sizes[0] - row),
                source.tensor.data + (source.offset + column * source_stride + row) * bytes, source_stride,
                target.tensor.data + (target.offset + row * target_stride + column) * bytes, target_stride);
    }
  }
  return true;
}

// Drops axes of size 1, and joins each axis with the one before it where every view steps evenly across.
void merge_axes(Shape& sizes, std::vector<Shape>& strides) {
  size_t kept = 0;
  for (size_t axis = 0; axis < sizes.size(); ++axis) {
    if (sizes[axis] == 1) continue;
    const bool joins = kept > 0 && std::all_of(strides.begin(), strides.end(), [&](const Shape& view) {
                         return view[kept - 1] == view[axis] * sizes[axis];
                       });
    if (joins) {
      sizes[kept - 1] *= sizes[axis];
    } else {
      sizes[kept++] = sizes[axis];
    }
    for (Shape& view : strides) view[kept - 1] = view[axis];
  }
  sizes.resize(kept);
}

}  // namespace

bool next_index(std::span<int64_t> index, std::span<const int64_t> sizes) {
  for (size_t axis = index.size(); axis-- > 0;) {
    if (++index[axis] < sizes[axis]) return true;
    index[axis] = 0;
  }
  return false;
}

AroundAxis::AroundAxis(std::span<const int64_t> shape, int64_t axis)
    : outer(element_count(shape.first(axis))),
      size(shape[axis]),
      inner(element_count(shape.subspan(axis + 1))) {}

Shape broadcast_strides(std::span<const int64_t> shape, size_t rank) {
  const Shape dense = dense_strides(shape);
  Shape strides(rank - shape.size(), 0);
  for (size_t axis = 0; axis < shape.size(); ++axis) strides.push_back(shape[axis] == 1 ? 0 : dense[axis]);
  return strides;
}

void for_each_run(std::span<const int64_t> sizes, const std::vector<Shape>& strides,
                  FunctionRef<void(const Run&)> visit) {
  if (element_count(sizes) == 0) return;
  Shape outer(sizes.begin(), sizes.end());
  std::vector<Shape> views = strides;
  merge_axes(outer, views);

  Run run{Shape(views.size()), Shape(views.size()), 1};
  if (!outer.empty()) {
    run.length = outer.back();
    outer.pop_back();
    for (size_t view = 0; view < views.size(); ++view) run.steps[view] = views[view][outer.size()];
  }
  Shape index(outer.size());
  do {
    for (size_t view = 0; view < views.size(); ++view) {
      run.offsets[view] = 0;
      for (size_t axis = 0; axis < index.size(); ++axis) run.offsets[view] += index[axis] * views[view][axis];
    }
    visit(run);
  } while (next_index(index, outer));
}

void copy_elements(const Tensor& source, int64_t from, const Tensor& target, int64_t to, int64_t count) {
  const DType dtype = source.dtype;
  const int64_t bytes = dtype_bits(dtype) / 8;
  if (bytes > 0 && count > 0) {
    std::memmove(target.data + to * bytes, source.data + from * bytes, count * bytes);
    return;
  }
  for (int64_t i = 0; i < count; ++i) {
    store_bits(dtype, target.data, to + i, load_bits(dtype, source.data, from + i));
  }
}

void copy_strided(std::span<const int64_t> sizes, const StridedView& source, const StridedView& target) {
  if (element_count(sizes) == 0 || copy_if_transposition(sizes, source, target)) return;
  Run shifted;
  for_each_run(sizes, {source.strides, target.strides}, [&](const Run& run) {
    shifted = run;
    shifted.offsets[0] += source.offset;
    shifted.offsets[1] += target.offset;
    copy_run(source.tensor, target.tensor, shifted);
  });
}

void fill_with(const Tensor& value, const Tensor& target) {
  copy_strided(target.shape, {value, 0, Shape(target.rank())}, whole(target));
}

void fill_zeros(const Tensor& target) { std::ranges::fill(target.bytes(), std::byte{0}); }

int64_t checked_index(int64_t index, int64_t size) {
  if (index < -size || index >= size) {
    fail(ErrorCode::kInvalidArgument, "the index {} is out of range for an axis of size {}", index, size);
  }
  return index < 0 ? index + size : index;
}

}  // namespace npurt
