// Where a caller's tensor has its elements within its buffer: a checked, owning copy of an npurt_tensor's
// description.
#pragma once

#include <optional>
#include <span>

#include "formats/convert.h"
#include "runtime/include/npurt.h"

namespace npurt {

struct CallerLayout {
  StorageDesc desc;
  std::optional<StridedView> view;  // Where the caller gave strides.
  int64_t bytes = 0;                // The storage's, or the strides' reach.
  bool is_plain = false;            // Dense and row-major, whatever the format is called.
};

// The parts of a description that do not depend on sizes.
DType checked_dtype(const npurt_tensor& tensor);
Format checked_format(const npurt_tensor& tensor);

Shape checked_sizes(int32_t rank, const int64_t* sizes);

CallerLayout layout_of(const npurt_tensor& tensor);

// Whether layout_of(tensor) would give the same again. It allocates nothing.
bool has_layout(const npurt_tensor& tensor, const CallerLayout& layout);

// Its pointers lead into `layout`.
npurt_tensor to_c_tensor(const CallerLayout& layout);

// Checks the buffer's length and returns the part that holds elements.
std::span<std::byte> checked_data(const npurt_tensor& tensor, const CallerLayout& layout);

Conversion conversion_to_plain(const CallerLayout& layout);
Conversion conversion_from_plain(const CallerLayout& layout);

}  // namespace npurt
