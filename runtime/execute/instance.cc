#include "runtime/execute/instance.h"

#include <algorithm>

#include "base/checked.h"
#include "base/stop_signal.h"
#include "runtime/report/describe_step.h"

namespace npurt {
namespace {

// Waking a second thread costs about as much as this much arithmetic.
constexpr int64_t kParallelFlops = int64_t{1} << 16;

// Kernels take a null pointer for an operand that is left out, so an empty tensor needs an address.
alignas(kAlignment) std::byte g_nowhere[1];

double microseconds(std::chrono::steady_clock::duration time) {
  return std::chrono::duration<double, std::micro>(time).count();
}

}  // namespace

std::vector<std::byte*> constant_buffers(const Graph& graph) {
  std::vector<std::byte*> buffers;
  for (const Value& value : graph.values) {
    const std::byte* data = value.constant ? value.constant->data : nullptr;
    buffers.push_back(data != nullptr ? const_cast<std::byte*>(data) : g_nowhere);
  }
  return buffers;
}

Instance::Instance(std::shared_ptr<const Variant> variant, ExecutionContext& bench)
    : variant_(std::move(variant)), bench_(bench), buffers_(constant_buffers(variant_->plan.graph)) {
  twin_buffers_.resize(buffers_.size());
}

void Instance::bind(const Shape& symbols, OutputStore& outputs) {
  const auto found = std::find_if(bindings_.begin(), bindings_.end(),
                                  [&](const Binding& b) { return b.symbols == symbols; });
  if (found == bindings_.end() || found != bindings_.begin())
    next_stage_ = std::min(next_stage_, Stage::kBind);
  if (found != bindings_.end()) {
    bindings_.splice(bindings_.begin(), bindings_, found);
  } else if (bindings_.size() < kMaxBindings) {
    bindings_.emplace_front(*variant_, symbols, bench_.pool.size());
  } else {
    std::list<Binding> oldest;  // Apart from the rest, so that a failure drops it.
    oldest.splice(oldest.begin(), bindings_, std::prev(bindings_.end()));
    oldest.front().rebind(*variant_, symbols, bench_.pool.size());
    bindings_.splice(bindings_.begin(), oldest);
  }
  const Graph& graph = variant_->plan.graph;
  for (size_t i = 0; i < graph.outputs.size(); ++i) {
    outputs.describe(i, graph.dtype(graph.outputs[i].value), bindings_.front().output_shapes[i]);
  }
}

void Instance::run(std::span<const Tensor> inputs, OutputStore& outputs) {
  const Graph& graph = variant_->plan.graph;
  for (size_t i = 0; i < inputs.size(); ++i)
    buffers_[graph.inputs[i].value] = inputs[i].data != nullptr ? inputs[i].data : g_nowhere;
  for (const Append& append : variant_->appends)
    buffers_[append.part] = outputs.extend(append.output) + inputs[append.input].bytes().size();
  for (size_t i = 0; i < graph.outputs.size(); ++i)
    buffers_[graph.outputs[i].value] = outputs.place(i, graph.outputs[i].name);
  bench_.scratch.reserve(checked_mul(bindings_.front().scratch_bytes, bench_.pool.size()));

  if (next_stage_ == Stage::kOnce) {
    run_stage(Stage::kOnce, once_memory_);
    next_stage_ = Stage::kBind;
  }
  if (next_stage_ == Stage::kBind) {
    run_stage(Stage::kBind, bind_memory_);
    next_stage_ = Stage::kRun;
  }
  run_stage(Stage::kRun, bench_.arena);
}

void Instance::run_stage(Stage stage, AlignedBuffer& memory) {
  const auto number = static_cast<size_t>(stage);
  const Binding& binding = bindings_.front();
  const Binding::Arena& arena = binding.arenas[number];
  memory.reserve(arena.bytes);
  for (size_t block = 0; block < arena.blocks.size(); ++block) {
    if (arena.values[block] != kNoValue)
      buffers_[arena.values[block]] = memory.data() + arena.blocks[block].offset;
  }

  const std::vector<Step>& steps = variant_->plan.steps;
  size_t end = number == 0 ? 0 : binding.arenas[number - 1].end_step;
  if (stage == Stage::kRun) bench_.kernel_count += static_cast<int64_t>(arena.end_step - end);
  const StopSignal& stop = current_stop_signal();
  while (end < arena.end_step) {
    stop.poll();
    const size_t first = end;
    while (end < arena.end_step && steps[end].launch == steps[first].launch) ++end;
    const auto start = bench_.profile ? std::chrono::steady_clock::now() : bench_.profile_start;
    run_launch(first, end, memory.data());
    if (bench_.profile) {
      bench_.report_launch(*variant_, binding.symbols, first, end, start,
                           [&](size_t step) { return binding.kernels[step]->flops; });
    }
  }
}

std::byte* const* Instance::buffers_for(size_t step) {
  const Twin& twin = variant_->twins[step];
  for (const auto& [theirs, own] : twin.buffers) twin_buffers_[theirs] = buffers_[own];
  return twin.original >= 0 ? twin_buffers_.data() : buffers_.data();
}

void Instance::run_launch(size_t first, size_t end, std::byte* arena) {
  const Binding& binding = bindings_.front();
  const auto run_step = [&](size_t step, std::byte* scratch, ThreadPool* pool) {
    binding.kernels[step]->run(
        {buffers_for(step), arena + binding.workspace_offsets[step], scratch, binding.scratch_bytes, pool});
  };
  int64_t total = 0;
  int64_t largest = 0;
  for (size_t step = first; step < end; ++step) {
    total += binding.kernels[step]->flops;
    largest = std::max(largest, binding.kernels[step]->flops);
  }
  // Side by side only where no kernel outweighs the rest; a large one does better to split itself.
  if (total < kParallelFlops || largest * bench_.pool.size() > total) {
    for (size_t step = first; step < end; ++step) run_step(step, bench_.scratch.data(), &bench_.pool);
    return;
  }
  bench_.pool.run(static_cast<int64_t>(end - first), [&](int64_t member, int worker) {
    run_step(first + member, bench_.scratch.data() + worker * binding.scratch_bytes, nullptr);
  });
}

void ExecutionContext::report_launch(const Variant& variant, const Shape& symbols, size_t first, size_t end,
                                     std::chrono::steady_clock::time_point start,
                                     FunctionRef<int64_t(size_t step)> flops) {
  const double each =
      microseconds(std::chrono::steady_clock::now() - start) / static_cast<double>(end - first);
  const auto launch = profile->empty() ? 0 : profile->back().launch + 1;
  const auto describing = std::chrono::steady_clock::now();
  for (size_t step = first; step < end; ++step) {
    KernelReport& report = profile->emplace_back(describe_step(variant, variant.plan.steps[step], &symbols));
    report.launch = launch;
    report.start_us = microseconds(start - profile_start) + each * static_cast<double>(step - first);
    report.duration_us = each;
    report.flops = flops(step);
  }
  // The time spent describing is no part of the run.
  profile_start += std::chrono::steady_clock::now() - describing;
}

}  // namespace npurt
