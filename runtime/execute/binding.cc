#include "runtime/execute/binding.h"

#include <algorithm>
#include <functional>
#include <utility>

#include "base/checked.h"
#include "base/stop_signal.h"

namespace npurt {
namespace {

// Waking a second thread costs about as much as this much arithmetic.
constexpr int64_t kParallelFlops = int64_t{1} << 16;

// A block that creeps up, as a mask does with a cache, gets room to go on without a new placement.
int64_t with_slack(int64_t before, int64_t needed) {
  constexpr int64_t kSmall = 1024;
  const int64_t slack = before / 4 + kSmall;
  return before > 0 && needed - before <= slack / 8 ? checked_add(needed, slack) : needed;
}

}  // namespace

Binding::Binding(const Variant& variant, Stage stage, ExecutionContext& context)
    : variant_(variant),
      stage_(stage),
      lifetimes_(variant.lifetimes.stages[static_cast<size_t>(stage)]),
      context_(context),
      steps_(lifetimes_.end_step - lifetimes_.first_step) {
  for (const bool on_device : {false, true}) {
    Layout& layout = layouts_[on_device];
    for (const BlockLifetime& block : lifetimes_.blocks[on_device])
      layout.blocks.push_back({0, block.first, block.last});
    layout.needs.resize(layout.blocks.size());
  }
}

Binding::Binding(const Binding& other)
    : variant_(other.variant_),
      stage_(other.stage_),
      lifetimes_(other.lifetimes_),
      context_(other.context_),
      steps_(other.steps_),
      layouts_(other.layouts_) {}

int64_t Binding::bytes_of(ValueId buffer, const Shape& symbols) const {
  int64_t count = 1;
  for (const Dim& dim : variant_.plan.graph.dims(buffer)) count = checked_mul(count, dim.evaluate(symbols));
  return byte_size(variant_.plan.graph.dtype(buffer), count);
}

void Binding::omit(const std::vector<bool>& steps) {
  for (size_t index = 0; index < steps_.size(); ++index) steps_[index].is_omitted = steps[index];
}

void Binding::rebind(const Shape& symbols, const std::vector<bool>& changed) {
  recordings_.clear();
  recorded_locations_.clear();
  scratch_bytes_ = 0;
  for (size_t index = 0; index < steps_.size(); ++index) {
    BoundStep& bound = steps_[index];
    bound.is_stale |= std::ranges::any_of(variant_.step_sizes.of_step[lifetimes_.first_step + index],
                                          [&](int size) -> bool { return changed[size]; });
    if (bound.is_stale) bind_step(index, symbols);
    if (bound.kernel) scratch_bytes_ = std::max(scratch_bytes_, bound.kernel->scratch_bytes);
  }
  scratch_bytes_ = round_up(scratch_bytes_, kAlignment);
  for (const bool on_device : {false, true}) lay_out(on_device, symbols);
  for (BoundStep& bound : steps_) bound.is_stale = false;
}

void Binding::bind_step(size_t index, const Shape& symbols) {
  const size_t number = lifetimes_.first_step + index;
  BoundStep& bound = steps_[index];
  ++context_.bind_count;
  if (is_transfer(step(index))) {
    bound.transfer_bytes = bytes_of(step(index).reads[0], symbols);
  } else if (const int original = variant_.shared[number].original; original >= 0) {
    bound.kernel = steps_[original - lifetimes_.first_step].kernel;
  } else {
    bound.kernel = variant_.kernels[number]->bind(
        {symbols, context_.pool.size(), context_.link ? &context_.link->queue() : nullptr});
  }
}

void Binding::lay_out(bool on_device, const Shape& symbols) {
  const std::vector<BlockLifetime>& lifetimes = lifetimes_.blocks[on_device];
  Layout& layout = layouts_[on_device];
  for (size_t index = 0; index < lifetimes.size(); ++index) {
    const BoundStep& user = steps_[lifetimes[index].step - lifetimes_.first_step];
    if (!user.is_stale || user.is_omitted) continue;
    const ValueId buffer = lifetimes[index].buffer;
    layout.needs[index] = buffer == kNoValue ? user.kernel->workspace_bytes : bytes_of(buffer, symbols);
  }
  if (std::ranges::equal(layout.needs, layout.blocks, std::less_equal(), {}, &MemoryBlock::bytes)) return;

  const int64_t alignment = on_device ? Device::kBlockAlignment : kAlignment;
  for (size_t index = 0; index < lifetimes.size(); ++index) {
    int64_t& bytes = layout.blocks[index].bytes;
    const int64_t need = layout.needs[index];
    bytes =
        round_up(!variant_.cache_updates.empty() && need > bytes ? with_slack(bytes, need) : need, alignment);
  }
  std::vector<MemoryBlock> temporary = layout.blocks;
  for (size_t index = 0; index < lifetimes.size(); ++index) {
    if (lifetimes[index].is_kept) temporary[index].bytes = 0;
  }
  layout.temporary_bytes = place_blocks(temporary);
  layout.kept_bytes = 0;
  for (size_t index = 0; index < lifetimes.size(); ++index) {
    MemoryBlock& block = layout.blocks[index];
    block.offset =
        lifetimes[index].is_kept ? layout.kept_bytes : (block.bytes > 0 ? temporary[index].offset : 0);
    if (lifetimes[index].is_kept) layout.kept_bytes = checked_add(layout.kept_bytes, block.bytes);
  }
}

void Binding::place(BySide<Buffer>& kept, BufferTables& buffers) {
  if (steps_.empty()) return;
  context_.scratch.reserve(checked_mul(scratch_bytes_, context_.pool.size()));
  for (const bool on_device : {false, true}) {
    const std::vector<BlockLifetime>& lifetimes = lifetimes_.blocks[on_device];
    if (lifetimes.empty()) continue;
    const Layout& layout = layouts_[on_device];
    // Queued work may still use the old arena.
    if (on_device && layout.temporary_bytes > context_.arenas[1].size()) context_.link->finish();
    context_.arenas[on_device].reserve(layout.temporary_bytes, context_.space(on_device));
    if (stage_ != Stage::kRun) kept[on_device].reserve(layout.kept_bytes, context_.space(on_device));
    const BySide<Location> starts{context_.arenas[on_device].start(), kept[on_device].start()};
    for (size_t index = 0; index < lifetimes.size(); ++index) {
      const BlockLifetime& block = lifetimes[index];
      const Location location = starts[block.is_kept] + layout.blocks[index].offset;
      if (block.buffer == kNoValue) {
        steps_[block.step - lifetimes_.first_step].workspace = location;
      } else {
        buffers.set(block.buffer, location);
      }
    }
  }
}

bool Binding::repeats_locations(const BufferTables& buffers) {
  const Location arena = context_.arenas[1].start();
  if (!recorded_locations_.empty() && recorded_locations_.back() == arena &&
      std::equal(buffers.device.begin(), buffers.device.end(), recorded_locations_.begin()))
    return true;
  recordings_.clear();
  recordings_.resize(steps_.size());
  recorded_locations_.clear();
  recorded_locations_.reserve(buffers.device.size() + 1);
  recorded_locations_.assign(buffers.device.begin(), buffers.device.end());
  recorded_locations_.push_back(arena);
  return false;
}

void Binding::run(const BufferTables& buffers, BufferTables& shared_tables) {
  const Tables tables{buffers, shared_tables};
  const bool replays = context_.link && repeats_locations(buffers) && !context_.profile;
  if (stage_ == Stage::kRun) context_.kernel_count += std::ssize(steps_);
  const StopSignal& stop = current_stop_signal();
  for (size_t first = 0, end = 0; first < steps_.size(); first = end) {
    stop.poll();
    if (replays && is_device_kernel(first)) {
      while (end < steps_.size() && is_device_kernel(end)) ++end;
      replay(first, end, tables);
      continue;
    }
    while (end < steps_.size() && step(end).launch == step(first).launch) ++end;
    if (!context_.profile) {
      run_launch(first, end, tables);
      continue;
    }
    if (context_.link) context_.link->finish();
    const auto start = Profiler::Clock::now();
    run_launch(first, end, tables);
    if (context_.link) context_.link->finish();
    context_.profile->add_launch(
        lifetimes_.first_step + first, lifetimes_.first_step + end, start,
        [&](size_t number) { return steps_[number - lifetimes_.first_step].kernel.get(); });
  }
}

void Binding::replay(size_t first, size_t end, const Tables& tables) {
  const auto launch = [&] {
    for (size_t index = first; index < end; ++index) run_step(index, tables, nullptr, nullptr);
  };
  std::unique_ptr<Queue::Recording>& recording = recordings_[first];
  if (!recording || recording->is_outdated()) recording = context_.link->queue().record(launch);
  recording ? recording->replay() : launch();
}

// Only the host's steps share launches.
void Binding::run_launch(size_t first, size_t end, const Tables& tables) {
  int64_t total = 0;
  int64_t largest = 0;
  for (size_t index = first; end - first > 1 && index < end; ++index) {
    total += steps_[index].kernel->flops;
    largest = std::max(largest, steps_[index].kernel->flops);
  }
  // Side by side only where no kernel outweighs the rest; a large one does better to split itself.
  if (total < kParallelFlops || largest * context_.pool.size() > total) {
    for (size_t index = first; index < end; ++index)
      run_step(index, tables, context_.scratch.data(), &context_.pool);
    return;
  }
  context_.pool.run(static_cast<int64_t>(end - first), [&](int64_t member, int worker) {
    run_step(first + member, tables, context_.scratch.data() + worker * scratch_bytes_, nullptr);
  });
}

void Binding::run_step(size_t index, const Tables& tables, std::byte* scratch, ThreadPool* pool) {
  const bool on_device = step(index).on_device;
  const BoundStep& bound = steps_[index];
  if (bound.is_omitted) return;
  if (!bound.kernel) {
    const ValueId buffer = step(index).reads[0];
    return context_.link->copy(tables.buffers.at(on_device, buffer), tables.buffers.at(!on_device, buffer),
                               bound.transfer_bytes);
  }
  const SharedKernel& shared = variant_.shared[lifetimes_.first_step + index];
  for (const auto& [theirs, own] : shared.buffers) {
    tables.shared.host[theirs] = tables.buffers.host[own];
    if (on_device) tables.shared.device[theirs] = tables.buffers.device[own];
  }
  const BufferTables& buffers = shared.original >= 0 ? tables.shared : tables.buffers;
  if (on_device) {
    return bound.kernel->run({.queue = &context_.link->queue(),
                              .device_buffers = buffers.device.data(),
                              .device_workspace = &bound.workspace});
  }
  if (context_.link) context_.link->await_downloads();
  bound.kernel->run({buffers.host.data(), bound.workspace.address(), scratch, scratch_bytes_, pool});
}

}  // namespace npurt
