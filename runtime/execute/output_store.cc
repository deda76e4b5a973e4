#include "runtime/execute/output_store.h"

#include <algorithm>

#include "base/error.h"
#include "runtime/state/state_store.h"

namespace npurt {

OutputStore::OutputStore(size_t count, const ExecutionContext& context, StateStore* states)
    : tensors_(count),
      own_(count),
      spare_(count),
      devices_(count),
      context_(context),
      states_(states),
      state_count_(states != nullptr ? states->ports().size() : 0) {}

void OutputStore::begin(std::span<const Tensor> inputs, std::span<const std::span<std::byte>> targets) {
  targets_ = targets;
  read_.assign(inputs, [](const Tensor& input) { return input.bytes(); });
  for (size_t index = state_count_; index < own_.size(); ++index) {
    const auto is_read = [&](const Buffer& buffer) {
      return read_.overlaps({buffer.start().address(), static_cast<size_t>(buffer.size())});
    };
    if (!is_read(own_[index])) continue;
    std::swap(own_[index], spare_[index]);
    if (is_read(own_[index])) {
      fail(ErrorCode::kInvalidArgument,
           "an input is an output of a run before the last one, which is no longer valid");
    }
  }
}

const Device* OutputStore::device_of(size_t input, std::byte* data) const {
  return (input < state_count_ ? states_->location(input) : context_.locate(data)).device;
}

void OutputStore::describe(size_t index, DType dtype, const Shape& shape) {
  tensors_[index].dtype = dtype;
  tensors_[index].shape = shape;
  tensors_[index].data = nullptr;
}

Location OutputStore::place(size_t index, const std::string& name, const Device* writer, bool in_place) {
  Tensor& tensor = tensors_[index];
  if (index < state_count_) return states_->stage_result(index, tensor.shape, writer, in_place);
  const std::span<std::byte> target =
      targets_.empty() ? std::span<std::byte>() : targets_[index - state_count_];
  const int64_t bytes = byte_size(tensor.dtype, tensor.count());
  if (target.data() == nullptr) {
    own_[index].reserve(bytes, devices_[index]);
    tensor.data = own_[index].start().address();
    return own_[index].start();
  }
  if (std::ssize(target) < bytes) {
    fail(ErrorCode::kInvalidArgument, "the output '{}' is {} {} and takes {} bytes, but its buffer has {}",
         name, dtype_name(tensor.dtype), shape_text(tensor.shape), bytes, target.size());
  }
  tensor.data = target.data();
  return context_.locate(tensor.data);
}

void OutputStore::trim(FunctionRef<bool(std::span<const std::byte>)> is_needed) {
  for (std::vector<Buffer>* buffers : {&own_, &spare_}) {
    for (Buffer& buffer : *buffers) {
      if (!is_needed({buffer.start().address(), static_cast<size_t>(buffer.size())})) buffer = {};
    }
  }
}

}  // namespace npurt
