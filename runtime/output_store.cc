#include "runtime/output_store.h"

#include <algorithm>

#include "base/error.h"
#include "base/overlap.h"

namespace npurt {

void OutputStore::begin(std::span<const Tensor> inputs, std::span<const std::span<std::byte>> targets) {
  targets_ = targets;
  for (size_t index = 0; index < own_.size(); ++index) {
    const auto is_read = [&](const AlignedBuffer& buffer) {
      return std::any_of(inputs.begin(), inputs.end(), [&](const Tensor& input) {
        return overlap(input.bytes(), {buffer.data(), static_cast<size_t>(buffer.size())});
      });
    };
    if (!is_read(own_[index])) continue;
    std::swap(own_[index], spare_[index]);
    if (is_read(own_[index])) {
      fail(ErrorCode::kInvalidArgument,
           "an input is an output of a run before the last one, which is no longer valid");
    }
  }
}

void OutputStore::describe(size_t index, DType dtype, const Shape& shape) {
  tensors_[index].dtype = dtype;
  tensors_[index].shape = shape;
  tensors_[index].data = nullptr;
}

std::byte* OutputStore::place(size_t index, const std::string& name) {
  Tensor& tensor = tensors_[index];
  const int64_t bytes = byte_size(tensor.dtype, tensor.count());
  if (targets_.empty() || targets_[index].data() == nullptr) {
    own_[index].reserve(bytes);
    return tensor.data = own_[index].data();
  }
  if (std::ssize(targets_[index]) < bytes) {
    fail(ErrorCode::kInvalidArgument, "the output '{}' is {} {} and takes {} bytes, but its buffer has {}",
         name, dtype_name(tensor.dtype), shape_text(tensor.shape), bytes, targets_[index].size());
  }
  return tensor.data = targets_[index].data();
}

}  // namespace npurt
