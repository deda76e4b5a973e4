#include "runtime/execute/device_instance.h"

#include <algorithm>

#include "runtime/execute/device_link.h"

namespace npurt {

void DeviceInstance::bind(const Shape& symbols, OutputStore& outputs) {
  // Before the kernels are bound, which may wait for a library that is still starting.
  if (buffers_[0].empty()) fetch_weights(symbols);
  const Plan& plan = variant_->plan;
  const auto found = std::ranges::find(bindings_, symbols, &Stages::symbols);
  has_bind_results_ &= found != bindings_.end() && found == bindings_.begin();
  if (found != bindings_.end()) {
    bindings_.splice(bindings_.begin(), bindings_, found);
  } else {
    std::vector<Shape> shapes;
    for (const Dims& dims : plan.output_dims) shapes.push_back(evaluate(dims, symbols));
    const Stages* last = bindings_.empty() ? nullptr : &bindings_.front();
    bench_.link->complete([&] {
      bindings_.push_front(
          {symbols,
           std::move(shapes),
           {*variant_, Stage::kBind, symbols, bench_, last != nullptr ? &last->bind : nullptr},
           {*variant_, Stage::kRun, symbols, bench_, last != nullptr ? &last->run : nullptr}});
      if (bindings_.size() > kMaxBindings) bindings_.pop_back();
    });
  }
  for (size_t i = 0; i < plan.graph.outputs.size(); ++i)
    outputs.describe(i, plan.graph.dtype(plan.graph.outputs[i].value), bindings_.front().output_shapes[i]);
}

void DeviceInstance::run(std::span<const Tensor> inputs, OutputStore& outputs) {
  if (!has_bind_results_) run_bind_stage();
  bench_.link->complete([&] {
    DeviceStage& stage = bindings_.front().run;
    KeptMemory none;
    stage.place(none, buffers_);
    const std::vector<Port>& ports = variant_->plan.graph.outputs;
    targets_.resize(ports.size());
    for (size_t i = 0; i < ports.size(); ++i) targets_[i] = outputs.place(i, ports[i].name);
    take_inputs(inputs);
    stage.run(buffers_, bind_memory_version_);
    give_outputs(outputs);
  });
}

void DeviceInstance::fetch_weights(const Shape& symbols) {
  DeviceWeights& weights = *variant_->device_weights;
  const std::lock_guard lock(weights.mutex);
  if (weights.buffers[0].empty()) {
    SidedBuffers buffers{constant_buffers(variant_->plan.graph), {}};
    buffers[1].resize(buffers[0].size());
    KeptMemory memory;
    bench_.link->complete([&] {
      DeviceStage stage(*variant_, Stage::kOnce, symbols, bench_, nullptr);
      stage.place(memory, buffers);
      stage.run(buffers, 0);
      bench_.link->finish();
    });
    weights.memory = std::move(memory);
    weights.buffers = std::move(buffers);
  }
  buffers_ = SidedBuffers(weights.buffers);
}

void DeviceInstance::run_bind_stage() {
  bench_.link->complete([&] {
    DeviceStage& stage = bindings_.front().bind;
    const std::byte* before = bind_memory_[1].data();
    stage.place(bind_memory_, buffers_);
    if (bind_memory_[1].data() != before) ++bind_memory_version_;
    stage.run(buffers_, bind_memory_version_);
  });
  has_bind_results_ = true;
}

void DeviceInstance::take_inputs(std::span<const Tensor> inputs) {
  DeviceLink& link = *bench_.link;
  const DeviceStage& stage = bindings_.front().run;
  for (size_t i = 0; i < inputs.size(); ++i) {
    const ValueId buffer = variant_->plan.graph.inputs[i].value;
    const std::span<std::byte> bytes = inputs[i].bytes();
    if (bytes.empty()) continue;
    const bool is_on_device = link.device().holds(bytes.data());
    for (const bool on_device : {false, true}) {
      if (!stage.has_place(buffer, on_device)) continue;
      if (on_device || is_on_device) {
        link.copy(buffers_[on_device][buffer], on_device, bytes.data(), is_on_device, std::ssize(bytes));
      } else {
        buffers_[0][buffer] = bytes.data();
      }
    }
  }
}

void DeviceInstance::give_outputs(const OutputStore& outputs) {
  DeviceLink& link = *bench_.link;
  for (size_t i = 0; i < outputs.tensors().size(); ++i) {
    const ValueId buffer = variant_->plan.graph.outputs[i].value;
    const std::span bytes(targets_[i], outputs.tensors()[i].bytes().size());
    if (bytes.empty()) continue;
    const bool from_device = bindings_.front().run.ends_on_device(buffer);
    link.copy(bytes.data(), link.device().holds(bytes.data()), buffers_[from_device][buffer], from_device,
              std::ssize(bytes));
  }
}

}  // namespace npurt
