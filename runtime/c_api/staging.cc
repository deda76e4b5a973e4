#include "runtime/c_api/staging.h"

#include <algorithm>

#include "base/error.h"

namespace npurt {
namespace {

bool is_aligned(const void* data, DType dtype) {
  return reinterpret_cast<uintptr_t>(data) % byte_size(dtype, 1) == 0;
}

std::span<const std::byte> bytes_of(const AlignedBuffer& buffer) {
  return {buffer.data(), static_cast<size_t>(buffer.size())};
}

// A layout for `tensor`, unless `known` is one already.
std::optional<CallerLayout> layout_if_new(const npurt_tensor& tensor,
                                          const std::optional<CallerLayout>& known) {
  if (known && has_layout(tensor, *known)) return std::nullopt;
  return layout_of(tensor);
}

void check_room(const CallerLayout& layout, size_t room) {
  if (room >= static_cast<size_t>(layout.bytes)) return;
  const StorageDesc& desc = layout.desc;
  fail(kInvalid, "{} {} in {} takes {} bytes, but the buffer has {}", dtype_name(desc.dtype),
       shape_text(desc.base_sizes), format_name(desc.format), layout.bytes, room);
}

}  // namespace

void InputStage::set(const npurt_tensor& tensor) {
  std::optional<CallerLayout> fresh = layout_if_new(tensor, layout_);
  data_ = tensor.data == nullptr ? std::span<std::byte>() : checked_data(tensor, fresh ? *fresh : *layout_);
  if (fresh) {
    layout_ = std::move(fresh);
    conversion_.reset();
  }
  // Inside the library, a tensor without data is one that was left out, so an empty one takes copy_'s
  // address.
  is_direct_ = layout_->is_plain && layout_->bytes > 0 && is_aligned(tensor.data, layout_->desc.dtype);
}

void InputStage::prepare(Tensor& plain) {
  if (!layout_) fail(kInvalid, "it is not set; call npurt_session_set_input");
  plain.dtype = layout_->desc.dtype;
  plain.shape = layout_->desc.base_sizes;
  plain.data = nullptr;
  if (is_direct_) return;
  if (!conversion_) conversion_ = conversion_to_plain(*layout_);
  copy_.reserve(byte_size(plain.dtype, plain.count()));
}

void InputStage::fill(Tensor& plain, ThreadPool& pool) {
  if (std::ssize(data_) < layout_->bytes) fail(kInvalid, "its `data` is NULL");
  plain.data = is_direct_ ? data_.data() : copy_.data();
  if (!is_direct_) conversion_->run(data_, plain.bytes(), &pool);
}

void OutputStage::set(const npurt_tensor* tensor, DType dtype) {
  if (tensor == nullptr) {
    request_.reset();
    fixed_.reset();
    data_ = {};
    is_direct_ = false;
    return;
  }
  if (checked_dtype(*tensor) != dtype) {
    fail(kInvalid, "it is {}, not {}", dtype_name(dtype), dtype_name(checked_dtype(*tensor)));
  }
  const Format format = checked_format(*tensor);
  resolve_c0(format, dtype, tensor->c0);
  if (tensor->rank == NPURT_ANY_RANK) {
    if (tensor->strides != nullptr) fail(kInvalid, "strides need a rank and sizes");
    fixed_.reset();
  } else {
    std::optional<CallerLayout> fresh = layout_if_new(*tensor, fixed_);
    if (fresh && fresh->view) conversion_from_plain(*fresh);  // Refuses strides that overlap.
    if (tensor->data != nullptr) check_room(fresh ? *fresh : *fixed_, tensor->byte_size);
    if (fresh) fixed_ = std::move(fresh);
  }
  request_ = *tensor;
  request_->sizes = request_->strides = nullptr;
  data_ = {static_cast<std::byte*>(tensor->data), tensor->data == nullptr ? 0 : tensor->byte_size};
  is_direct_ = (fixed_ ? fixed_->is_plain : base_format(format) == format) && is_aligned(tensor->data, dtype);
}

void OutputStage::prepare(const Tensor& plain) {
  npurt_tensor wanted = request_.value_or(npurt_tensor NPURT_TENSOR_INIT);
  wanted.dtype = static_cast<int32_t>(plain.dtype);
  wanted.rank = plain.rank();
  wanted.sizes = plain.shape.data();
  if (!request_) {
    result_ = wanted;
    result_.byte_size = plain.bytes().size();
    return;
  }
  if (fixed_ && fixed_->desc.base_sizes != plain.shape) {
    fail(kInvalid, "it is {}, but was set as {}; give its sizes, or the rank NPURT_ANY_RANK",
         shape_text(plain.shape), shape_text(fixed_->desc.base_sizes));
  }
  if (fixed_ && fixed_->view) wanted.strides = fixed_->view->strides.data();
  if (std::optional<CallerLayout> fresh = layout_if_new(wanted, layout_)) {
    layout_ = std::move(fresh);
    conversion_.reset();
  }
  if (data_.data() != nullptr) check_room(*layout_, data_.size());
  if (!is_direct_ && !conversion_) conversion_ = conversion_from_plain(*layout_);
  result_ = to_c_tensor(*layout_);
}

void OutputStage::deliver(const Tensor& plain, ThreadPool& pool,
                          FunctionRef<bool(std::span<const std::byte>)> is_input) {
  prepare(plain);
  if (!request_ || is_direct_) {
    result_.data = plain.data;
    return;
  }
  if (data_.data() == nullptr) {
    if (is_input(bytes_of(own_))) std::swap(own_, spare_);
    own_.reserve(layout_->bytes);
  }
  std::byte* target = data_.data() != nullptr ? data_.data() : own_.data();
  conversion_->run(plain.bytes(), {target, result_.byte_size}, &pool);
  result_.data = target;
}

void OutputStage::trim(FunctionRef<bool(std::span<const std::byte>)> is_needed) {
  for (AlignedBuffer* buffer : {&own_, &spare_}) {
    if (!is_needed(bytes_of(*buffer))) *buffer = {};
  }
}

void OutputStage::leave_open(DType dtype) {
  result_ = NPURT_TENSOR_INIT;
  result_.dtype = static_cast<int32_t>(dtype);
  result_.rank = NPURT_ANY_RANK;
  if (request_) result_.format = request_->format;
}

}  // namespace npurt
