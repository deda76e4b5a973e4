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

void take_storage(npurt_tensor& tensor, const StorageDesc& desc) {
  tensor.format = static_cast<int32_t>(desc.format);
  tensor.c0 = desc.c0;
  tensor.byte_size = storage_bytes(desc);
}

StorageDesc with_own_strides(const npurt_tensor& tensor) {
  CallerLayout layout = layout_of(tensor);
  if (layout.view && !layout.is_plain) layout.desc.base_strides = layout.view->strides;
  return std::move(layout.desc);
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

npurt_status* npurt_tensor_infer_format(npurt_tensor* tensor) {
  return guarded([&] {
    const npurt_tensor& given = read_struct(tensor, "tensor");
    if (given.strides != nullptr) fail(kInvalid, "a tensor with strides has its storage already");
    const DType dtype = checked_dtype(given);
    const Format requested = checked_format(given);
    resolve_c0(requested, dtype, given.c0);
    take_storage(*tensor,
                 describe_inferred(dtype, checked_sizes(given.rank, given.sizes), requested, given.c0));
  });
}

npurt_status* npurt_tensor_resize(npurt_tensor* tensor, int32_t rank, const int64_t* sizes,
                                  const npurt_tensor* content) {
  return guarded([&] {
    const StorageDesc old = layout_of(read_struct(tensor, "tensor")).desc;
    const Shape wanted = checked_sizes(rank, sizes);
    if (content != nullptr) read_struct(content, "content");
    const StorageDesc desc =
        resized(old, wanted, content == nullptr ? wanted : checked_sizes(content->rank, content->sizes));
    tensor->sizes = content == nullptr || desc.base_sizes == wanted ? sizes : content->sizes;
    tensor->rank = static_cast<int32_t>(desc.base_sizes.size());
    tensor->strides = nullptr;
    tensor->data = nullptr;
    take_storage(*tensor, desc);
  });
}

npurt_status* npurt_tensor_same_storage(const npurt_tensor* a, const npurt_tensor* b, int32_t* is_same) {
  return guarded([&] {
    non_null(is_same, "is_same");
    *is_same =
        same_storage(with_own_strides(read_struct(a, "a")), with_own_strides(read_struct(b, "b"))) ? 1 : 0;
  });
}

npurt_status* npurt_tensor_convert(const npurt_tensor* source, const npurt_tensor* target) {
  return guarded([&] { convert(read_struct(source, "source"), read_struct(target, "target")); });
}
