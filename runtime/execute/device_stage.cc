#include "runtime/execute/device_stage.h"

#include <algorithm>
#include <utility>

#include "base/checked.h"
#include "runtime/execute/device_link.h"

namespace npurt {

DeviceStage::DeviceStage(const Variant& variant, Stage stage, const Shape& symbols, ExecutionContext& bench,
                         const DeviceStage* similar)
    : variant_(variant), bench_(bench), symbols_(symbols), ends_on_device_(variant.plan.graph.values.size()) {
  const std::vector<Step>& all = variant.plan.steps;
  first_ = std::ranges::lower_bound(all, stage, {}, &Step::stage) - all.begin();
  steps_.resize(std::ranges::count(all, stage, &Step::stage));
  bind_steps(similar);
  for (const bool on_device : {false, true}) lay_out(on_device, stage == Stage::kRun);
}

int64_t DeviceStage::bytes_of(ValueId buffer) const {
  const Graph& graph = variant_.plan.graph;
  return byte_size(graph.dtype(buffer), element_count(evaluate(graph.dims(buffer), symbols_)));
}

void DeviceStage::bind_steps(const DeviceStage* similar) {
  const StepSizes& sizes = variant_.step_sizes;
  const auto is_same = [&](int size) {
    return sizes.sizes[size].evaluate(symbols_) == sizes.sizes[size].evaluate(similar->symbols_);
  };
  for (size_t index = 0; index < steps_.size(); ++index) {
    const std::unique_ptr<Kernel>& kernel = variant_.kernels[first_ + index];
    BoundStep& bound = steps_[index];
    if (!kernel) {
      bound.transfer_bytes = bytes_of(step(index).reads[0]);
      continue;
    }
    bound.kernel = similar != nullptr && std::ranges::all_of(sizes.of_step[first_ + index], is_same)
                       ? similar->steps_[index].kernel
                       : kernel->bind({symbols_, bench_.pool.size(), &bench_.link->queue()});
    scratch_bytes_ = std::max(scratch_bytes_, round_up(bound.kernel->scratch_bytes, kAlignment));
    for (const ValueId buffer : step(index).writes) ends_on_device_[buffer] = step(index).on_device;
  }
}

// Ports have places too: a recording needs fixed addresses, and the caller's memory may be on either side.
void DeviceStage::lay_out(bool on_device, bool is_last_stage) {
  const Plan& plan = variant_.plan;
  const auto end = static_cast<int>(steps_.size());
  std::vector<Slot> slots;
  std::vector<MemoryBlock> blocks;
  const auto add = [&](ValueId buffer, int index, int64_t bytes) {
    slots.push_back({buffer, static_cast<size_t>(index), 0});
    blocks.push_back({round_up(bytes, Device::kBlockAlignment), index, index});
    return static_cast<int>(blocks.size()) - 1;
  };
  std::vector<bool> is_input(plan.graph.values.size());
  for (const Port& port : plan.graph.inputs)
    is_input[port.value] = is_last_stage && !plan.graph.values[port.value].constant;

  std::vector<int> block_of(is_input.size(), -1);
  for (int index = 0; first_ + index < plan.steps.size(); ++index) {
    const Step& user = step(index);
    const auto use = [&](ValueId buffer, bool is_written) {
      int& block = block_of[buffer];
      if (block < 0 && index < end && (is_written || is_input[buffer]))
        block = add(buffer, is_written ? index : 0, bytes_of(buffer));
      if (block >= 0) blocks[block].last = index;
    };
    // A transfer reads on the other side.
    const bool is_transfer = !variant_.kernels[first_ + index];
    for (const ValueId buffer : user.reads) {
      if ((user.on_device != is_transfer) == on_device) use(buffer, false);
    }
    if (user.on_device != on_device) continue;
    for (const ValueId buffer : user.writes) use(buffer, true);
    if (index < end && !is_transfer) add(kNoValue, index, steps_[index].kernel->workspace_bytes);
  }
  for (const Port& port : plan.graph.outputs) {
    if (block_of[port.value] >= 0) blocks[block_of[port.value]].last = end - 1;
  }
  for (const int block : block_of) has_place_[on_device].push_back(block >= 0);

  Region& kept = kept_[on_device];
  for (size_t block = 0; block < blocks.size(); ++block) {
    if (blocks[block].last < end) continue;
    kept.slots.push_back({slots[block].buffer, 0, kept.bytes});
    kept.bytes = checked_add(kept.bytes, std::exchange(blocks[block].bytes, 0));
  }
  Region& temporary = temporary_[on_device];
  temporary.bytes = place_blocks(blocks);
  for (size_t block = 0; block < blocks.size(); ++block) {
    if (blocks[block].last < end)
      temporary.slots.push_back({slots[block].buffer, slots[block].step, blocks[block].offset});
  }
}

void DeviceStage::place(KeptMemory& kept, SidedBuffers& buffers) {
  DeviceLink& link = *bench_.link;
  bench_.scratch.reserve(checked_mul(scratch_bytes_, bench_.pool.size()));
  bench_.arena.reserve(temporary_[0].bytes);
  link.arena().reserve(temporary_[1].bytes, &link.device());
  for (const bool on_device : {false, true}) {
    std::byte* arena = on_device ? link.arena().data() : bench_.arena.data();
    for (const Slot& slot : temporary_[on_device].slots)
      (slot.buffer == kNoValue ? steps_[slot.step].workspace : buffers[on_device][slot.buffer]) =
          arena + slot.offset;
    if (kept_[on_device].slots.empty()) continue;
    kept[on_device].reserve(kept_[on_device].bytes, on_device ? &link.device() : nullptr);
    for (const Slot& slot : kept_[on_device].slots)
      buffers[on_device][slot.buffer] = kept[on_device].data() + slot.offset;
  }
}

void DeviceStage::run(const SidedBuffers& buffers, int64_t version) {
  const std::pair<const std::byte*, int64_t> memory{bench_.link->arena().data(), version};
  const bool repeats = std::exchange(memory_, memory) == memory;
  if (!repeats) {
    for (BoundStep& bound : steps_) bound.recording.reset();
  }
  for (size_t index = 0; index < steps_.size();) {
    if (bench_.profile) {
      bench_.link->finish();
      const auto start = std::chrono::steady_clock::now();
      run_step(index, buffers);
      bench_.link->finish();
      const std::shared_ptr<BoundKernel>& kernel = steps_[index].kernel;
      bench_.report_launch(variant_, symbols_, first_ + index, first_ + index + 1, start,
                           [&](size_t) { return kernel ? kernel->flops : 0; });
      ++index;
    } else if (repeats && is_device_kernel(index)) {
      index = replay_from(index, buffers);
    } else {
      run_step(index++, buffers);
    }
  }
  if (!steps_.empty() && step(0).stage == Stage::kRun) bench_.kernel_count += std::ssize(steps_);
}

// Returns the step after the run of device kernels.
size_t DeviceStage::replay_from(size_t index, const SidedBuffers& buffers) {
  size_t end = index;
  while (end < steps_.size() && is_device_kernel(end)) ++end;
  const auto launch = [&] {
    for (size_t next = index; next < end; ++next) run_step(next, buffers);
  };
  std::unique_ptr<Queue::Recording>& recording = steps_[index].recording;
  if (!recording || recording->is_outdated()) recording = bench_.link->queue().record(launch);
  recording ? recording->replay() : launch();
  return end;
}

void DeviceStage::run_step(size_t index, const SidedBuffers& buffers) {
  DeviceLink& link = *bench_.link;
  const bool on_device = step(index).on_device;
  const BoundStep& bound = steps_[index];
  if (!bound.kernel) {
    const ValueId buffer = step(index).reads[0];
    link.copy(buffers[on_device][buffer], on_device, buffers[!on_device][buffer], !on_device,
              bound.transfer_bytes);
  } else if (on_device) {
    bound.kernel->run({.buffers = buffers[1].data(), .workspace = bound.workspace, .queue = &link.queue()});
  } else {
    link.await_downloads();
    bound.kernel->run(
        {buffers[0].data(), bound.workspace, bench_.scratch.data(), scratch_bytes_, &bench_.pool});
  }
}

}  // namespace npurt
