#include "python/native/run_outputs.h"

#include <algorithm>

#include "base/error.h"
#include "runtime/include/npurt.hpp"

namespace npurt::python {

RunOutputs::RunOutputs(npurt_session* session, std::span<const Port> ports, const SessionPlace& place)
    : session_(session), ports_(ports), place_(place), outputs_(ports.size()) {
  if (place.device != nullptr) blocks_.emplace(*place.device);
}

void RunOutputs::prepare() {
  for (size_t index = 0; index < outputs_.size(); ++index)
    npu::check(npurt_session_set_output(session_, index, nullptr));
  {
    const WithoutGil released;
    npu::check(npurt_session_prepare(session_));
  }
  for (size_t index = 0; index < outputs_.size(); ++index) {
    const npurt_tensor tensor = sessions_own(index);
    outputs_[index].sizes.reset();
    if (tensor.rank != NPURT_ANY_RANK)
      outputs_[index].sizes.emplace(tensor.sizes, tensor.sizes + tensor.rank);
  }
}

void RunOutputs::take_buffers(nb::handle buffers) {
  const auto take = [&](size_t index, nb::handle buffer) {
    if (!buffer.is_none()) outputs_[index].result = nb::borrow(buffer);
  };
  if (buffers.is_none()) return;
  if (nb::isinstance<nb::dict>(buffers)) {
    for (const auto [name, buffer] : nb::borrow<nb::dict>(buffers)) {
      const nb::handle key = name;
      const auto port =
          std::ranges::find_if(ports_, [&](const Port& each) { return text_of(each.name).equal(key); });
      if (port == ports_.end())
        fail(ErrorCode::kInvalidArgument, "out= names {}, which is no output", nb::repr(key).c_str());
      take(port - ports_.begin(), buffer);
    }
    return;
  }
  const bool is_sequence = nb::isinstance<nb::list>(buffers) || nb::isinstance<nb::tuple>(buffers);
  const size_t count = is_sequence ? nb::len(buffers) : 1;
  if (count != outputs_.size()) {
    fail(ErrorCode::kInvalidArgument, "out= has {} buffer(s) for {} output(s); give None for a new one",
         count, outputs_.size());
  }
  for (size_t index = 0; index < count; ++index)
    take(index, is_sequence ? nb::object(buffers[index]) : nb::borrow(buffers));
}

void RunOutputs::set(bool is_on_device, const OutputAllocator* allocator) {
  is_on_device_ = is_on_device;
  allocator_ = allocator;
  if (blocks_) blocks_->count_run();
  for (size_t index = 0; index < outputs_.size(); ++index) {
    Output& output = outputs_[index];
    std::optional<npurt_tensor> tensor;
    if (output.result) {
      tensor = borrow(index);
    } else if (output.sizes) {
      tensor = is_on_device ? make_on_device(index, *output.sizes, place_.queue)
                            : output.array.emplace(ports_[index].dtype, *output.sizes).tensor();
    } else if (is_on_device) {
      tensor = tensor_on_device(ports_[index].dtype, {}, nullptr);
      tensor->rank = NPURT_ANY_RANK;
      tensor->byte_size = 0;
    }
    npu::check(npurt_session_set_output(session_, index, tensor ? &*tensor : nullptr));
  }
  if (allocator != nullptr) place_.device->order_queues(allocator->queue, place_.queue);
}

nb::list RunOutputs::collect() {
  nb::list results;
  for (size_t index = 0; index < outputs_.size(); ++index) {
    Output& output = outputs_[index];
    if (!output.result && is_on_device_) copy_on_device(index);
    if (output.result) {
      results.append(output.result);
    } else {
      results.append(output.array ? std::move(*output.array).finish() : copy_to_array(sessions_own(index)));
    }
  }
  return results;
}

void RunOutputs::release() {
  for (Output& output : outputs_) {
    output.result.reset();
    output.borrowed.release();
    output.array.reset();
  }
}

void RunOutputs::trim() {
  if (blocks_) blocks_->trim();
}

npurt_tensor RunOutputs::borrow(size_t index) {
  Output& output = outputs_[index];
  try {
    return output.borrowed.borrow(output.result, ports_[index].dtype, RunTensor::Use::kWrite, place_);
  } catch (const Error& error) {
    fail(error.code(), "output '{}': {}", ports_[index].name, error.what());
  }
}

npurt_tensor RunOutputs::make_on_device(size_t index, std::span<const int64_t> sizes, void* writer) {
  if (allocator_ != nullptr) {
    outputs_[index].result = allocator_->allocate(index, tuple_of(sizes));
    return borrow(index);
  }
  npurt_tensor tensor = tensor_on_device(ports_[index].dtype, sizes, nullptr);
  std::shared_ptr<LentBlock> block = blocks_->take(static_cast<int64_t>(tensor.byte_size), writer);
  tensor.data = block->memory.get();
  outputs_[index].result = nb::cast(DeviceArray{std::move(block), dlpack_device(*place_.device),
                                                ports_[index].dtype, Shape(sizes.begin(), sizes.end())});
  return tensor;
}

void RunOutputs::copy_on_device(size_t index) {
  if (copies_ == nullptr) copies_ = place_.device->open_queue();
  const npurt_tensor source = sessions_own(index);
  const npurt_tensor target = make_on_device(index, sizes_of(source), copies_->native_handle());
  if (target.byte_size == 0) return;
  if (allocator_ != nullptr) place_.device->order_queues(allocator_->queue, copies_->native_handle());
  const WithoutGil released;
  copies_->enter([&] {
    copies_->copy({place_.device, static_cast<std::byte*>(target.data)},
                  {place_.device, static_cast<std::byte*>(source.data)},
                  static_cast<int64_t>(target.byte_size));
    copies_->finish();
  });
}

npurt_tensor RunOutputs::sessions_own(size_t index) const {
  npurt_tensor tensor = NPURT_TENSOR_INIT;
  npu::check(npurt_session_get_output(session_, index, &tensor));
  return tensor;
}

}  // namespace npurt::python
