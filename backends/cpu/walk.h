// Nested loops of concrete sizes and strides, seen as one run of positions.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "base/isa.h"
#include "fusion/layout/access.h"

namespace npurt::cpu {

class Walk {
 public:
  // Adds a loop inside the others. It merges with the one before where a single stride walks both.
  void push(int64_t size, int64_t stride);

  bool is_linear() const { return outer_.empty(); }
  int64_t inner_size() const { return inner_.size; }
  int64_t inner_stride() const { return inner_.stride; }

  int64_t offset(int64_t position) const {
    return outer_.empty() ? position * inner_.stride : nested_offset(position);
  }
  void fill_offsets(int64_t first, int64_t count, int64_t* offsets) const;
  Shape offsets(int64_t count) const;

 private:
  struct Loop {
    int64_t size;
    int64_t stride;
  };
  int64_t nested_offset(int64_t position) const;

  std::vector<Loop> outer_;
  Loop inner_{1, 0};
};

// An input of a tuned kernel, on concrete sizes, with one stride for each axis: 0 where its size is 1.
struct BoundInput {
  BoundInput() = default;
  BoundInput(const Access& access, std::span<const int64_t> symbols);

  template <typename T = float>
  const T* data(std::byte* const* buffers) const {
    return buffer == kNoValue ? nullptr : reinterpret_cast<const T*>(buffers[buffer]) + offset;
  }
  // Of an image; they count through all its items.
  const float* plane(std::byte* const* buffers, int64_t index) const {
    return data(buffers) + index / sizes[1] * strides[0] + index % sizes[1] * strides[1];
  }
  // Prepends axes of size 1.
  void raise_rank(size_t rank);

  ValueId buffer = kNoValue;
  int64_t offset = 0;
  Shape sizes;
  Shape strides;
};

}  // namespace npurt::cpu
