// The C API's functions on tensors.
#include <algorithm>

#include "base/overlap.h"
#include "formats/tensor.h"
#include "runtime/c_api/boundary.h"
#include "runtime/c_api/caller_layout.h"

namespace npurt {
namespace {

void convert(const npurt_tensor& source, const npurt_tensor& target) {
  const CallerLayout from = layout_of(source);
  const CallerLayout to = layout_of(target);
  if (from.desc.dtype != to.desc.dtype || from.desc.base_sizes != to.desc.base_sizes) {
    fail(ErrorCode::kInvalidArgument,
         "cannot convert {} {} to {} {}: only the format and the strides may differ",
         dtype_name(from.desc.dtype), shape_text(from.desc.base_sizes), dtype_name(to.desc.dtype),
         shape_text(to.desc.base_sizes));
  }
  const std::span<const std::byte> read = checked_data(source, from);
  const std::span<std::byte> written = checked_data(target, to);
  if (overlap(read, written)) fail(ErrorCode::kInvalidArgument, "the source and the target overlap");

  if (from.view && to.view) {
    const Conversion scatter = conversion_from_plain(to);
    const Tensor dense = Tensor::allocate(from.desc.dtype, from.desc.base_sizes);
    conversion_to_plain(from).run(read, dense.bytes());
    scatter.run(dense.bytes(), written);
  } else if (from.view) {
    Conversion(*from.view, to.desc).run(read, written);
  } else if (to.view) {
    Conversion(from.desc, *to.view).run(read, written);
  } else {
    Conversion(from.desc, to.desc).run(read, written);
  }
}

}  // namespace
}  // namespace npurt

using namespace npurt;

npurt_status* npurt_tensor_describe(npurt_tensor* tensor) {
  return guarded([&] {
    const CallerLayout layout = layout_of(read_struct(tensor, "tensor"));
    tensor->c0 = layout.desc.c0;
    tensor->byte_size = layout.bytes;
  });
}

npurt_status* npurt_tensor_storage_sizes(const npurt_tensor* tensor, int64_t* sizes, size_t capacity,
                                         size_t* count) {
  return guarded([&] {
    non_null(count, "count");
    const Shape storage = layout_of(read_struct(tensor, "tensor")).desc.storage_sizes;
    if (sizes != nullptr) {
      if (capacity < storage.size()) {
        fail(ErrorCode::kInvalidArgument, "there are {} storage sizes, but room for {}", storage.size(),
             capacity);
      }
      std::ranges::copy(storage, sizes);
    }
    *count = storage.size();
  });
}

npurt_status* npurt_tensor_convert(const npurt_tensor* source, const npurt_tensor* target) {
  return guarded([&] { convert(read_struct(source, "source"), read_struct(target, "target")); });
}
