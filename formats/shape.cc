#include "formats/shape.h"

#include <fmt/format.h>

#include <algorithm>

#include "base/checked.h"

namespace npurt {

int64_t element_count(std::span<const int64_t> sizes) {
  int64_t count = 1;
  bool empty = false;
  for (const int64_t size : sizes) {
    if (size < 0) fail(ErrorCode::kInvalidArgument, "the shape {} has a negative size", shape_text(sizes));
    empty |= size == 0;
    if (size > 0 && __builtin_mul_overflow(count, size, &count)) {
      fail(ErrorCode::kInvalidArgument, "the element count of the shape {} overflows", shape_text(sizes));
    }
  }
  return empty ? 0 : count;
}

Shape dense_strides(std::span<const int64_t> sizes) {
  Shape strides(sizes.size(), 1);
  for (auto axis = std::ssize(sizes) - 1; axis > 0; --axis) {
    strides[axis - 1] = checked_mul(strides[axis], std::max<int64_t>(sizes[axis], 1));
  }
  return strides;
}

std::string shape_text(std::span<const int64_t> sizes) { return fmt::format("[{}]", fmt::join(sizes, ",")); }

}  // namespace npurt
