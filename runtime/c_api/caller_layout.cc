#include "runtime/c_api/caller_layout.h"

#include <algorithm>

#include "base/error.h"

namespace npurt {
namespace {

StorageDesc plain_of(const CallerLayout& layout) {
  return describe(layout.desc.dtype, layout.desc.base_sizes);
}

}  // namespace

DType checked_dtype(const npurt_tensor& tensor) {
  const std::optional<DType> dtype = dtype_from_number(tensor.dtype);
  if (!dtype) fail(kInvalid, "{} is not the number of a dtype", tensor.dtype);
  return *dtype;
}

Format checked_format(const npurt_tensor& tensor) {
  if (tensor.device != NPURT_DEVICE_HOST) {
    fail(ErrorCode::kUnsupported, "tensors on device {} are not supported here; use NPURT_DEVICE_HOST",
         tensor.device);
  }
  const std::optional<Format> format = format_from_number(tensor.format);
  if (!format) fail(kInvalid, "{} is not the number of a format", tensor.format);
  if (tensor.strides != nullptr && base_format(*format) != *format) {
    fail(kInvalid, "a tensor in {} cannot have strides; only plain formats can", format_name(*format));
  }
  return *format;
}

Shape checked_sizes(int32_t rank, const int64_t* sizes) {
  if (rank < 0) fail(kInvalid, "the rank is {}; it must be 0 or more", rank);
  if (rank > 0 && sizes == nullptr) fail(kInvalid, "the rank is {}, but `sizes` is NULL", rank);
  return {sizes, sizes + rank};
}

CallerLayout layout_of(const npurt_tensor& tensor) {
  Shape sizes = checked_sizes(tensor.rank, tensor.sizes);
  const DType dtype = checked_dtype(tensor);
  StorageDesc desc = describe(dtype, std::move(sizes), checked_format(tensor), tensor.c0);
  if (tensor.strides == nullptr) {
    const int64_t bytes = storage_bytes(desc);
    const bool plain = is_plain(desc);
    return {std::move(desc), std::nullopt, bytes, plain};
  }
  StridedView view{desc.base_sizes, {tensor.strides, tensor.strides + tensor.rank}};
  if (std::ranges::any_of(view.strides, [](int64_t stride) { return stride < 0; })) {
    fail(kInvalid, "the strides are {}; none may be negative", shape_text(view.strides));
  }
  const int64_t bytes = byte_size(dtype, required_size(view));
  const bool plain = matches(desc, view);
  return {std::move(desc), std::move(view), bytes, plain};
}

bool has_layout(const npurt_tensor& tensor, const CallerLayout& layout) {
  const npurt_tensor known = to_c_tensor(layout);
  const auto same = [&](const int64_t* a, const int64_t* b) {
    return a == nullptr || b == nullptr ? a == b || tensor.rank == 0 : std::equal(a, a + tensor.rank, b);
  };
  return tensor.dtype == known.dtype && tensor.format == known.format && tensor.device == known.device &&
         tensor.rank == known.rank && same(tensor.sizes, known.sizes) &&
         same(tensor.strides, known.strides) &&
         resolve_c0(layout.desc.format, layout.desc.dtype, tensor.c0) == known.c0;
}

npurt_tensor to_c_tensor(const CallerLayout& layout) {
  const StorageDesc& desc = layout.desc;
  npurt_tensor tensor = NPURT_TENSOR_INIT;
  tensor.dtype = static_cast<int32_t>(desc.dtype);
  tensor.format = static_cast<int32_t>(desc.format);
  tensor.rank = static_cast<int32_t>(desc.base_sizes.size());
  tensor.sizes = desc.base_sizes.data();
  tensor.strides = layout.view ? layout.view->strides.data() : nullptr;
  tensor.c0 = desc.c0;
  tensor.byte_size = layout.bytes;
  return tensor;
}

std::span<std::byte> checked_data(const npurt_tensor& tensor, const CallerLayout& layout) {
  const auto needed = static_cast<size_t>(layout.bytes);
  const StorageDesc& desc = layout.desc;
  if (layout.view ? tensor.byte_size < needed : tensor.byte_size != needed) {
    fail(kInvalid, "{} {} {} takes {} bytes, but `byte_size` is {}", dtype_name(desc.dtype),
         shape_text(desc.base_sizes),
         layout.view ? "with the strides " + shape_text(layout.view->strides)
                     : fmt::format("in {}", format_name(desc.format)),
         needed, tensor.byte_size);
  }
  if (tensor.data == nullptr && needed > 0) fail(kInvalid, "`data` is NULL");
  return {static_cast<std::byte*>(tensor.data), needed};
}

Conversion conversion_to_plain(const CallerLayout& layout) {
  if (layout.view) return {*layout.view, plain_of(layout)};
  return {layout.desc, plain_of(layout)};
}

Conversion conversion_from_plain(const CallerLayout& layout) {
  if (layout.view) return {plain_of(layout), *layout.view};
  return {plain_of(layout), layout.desc};
}

}  // namespace npurt
