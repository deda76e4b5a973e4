#include "runtime/execute/executor.h"

#include <algorithm>

#include "base/error.h"
#include "graph/limits.h"
#include "runtime/execute/device_instance.h"
#include "runtime/execute/device_link.h"
#include "runtime/execute/loop_runner.h"

namespace npurt {
namespace {

constexpr size_t kMaxVariants = 8;
// Each cut holds all the nodes after it, and is destroyed inside the one before it.
constexpr int64_t kMaxCuts = 2048;
constexpr int64_t kMaxNodesAfterCuts = 4 * kMaxNodes;

}  // namespace

struct Executor::Entry {
  Entry(std::shared_ptr<const Variant> planned, ExecutionContext& bench)
      : variant(*planned), link(bench.link.get()) {
    if (link != nullptr) {
      on_device.emplace(std::move(planned), bench);
    } else {
      on_host.emplace(std::move(planned), bench);
    }
    if (!variant.tail) return;
    head_outputs = OutputStore(variant.plan.graph.outputs.size());
    if (link != nullptr) leave_results_on_device();
    for (size_t i = 0; i < variant.loop_bodies.size(); ++i)
      loops.emplace_back(variant.tail->loops[i], *variant.loop_bodies[i], bench);
    rest = std::make_unique<Executor>(*variant.rest, bench);
    slots.resize(variant.tail->slot_count);
    rest_inputs.resize(variant.tail->slots.size());
  }

  void bind(const Shape& symbols, OutputStore& outputs) {
    on_host ? on_host->bind(symbols, outputs) : on_device->bind(symbols, outputs);
  }

  void run(const Shape& symbols, std::span<const Tensor> inputs, OutputStore& outputs) {
    bind(symbols, outputs);
    on_host ? on_host->run(inputs, outputs) : on_device->run(inputs, outputs);
  }

  // Runs the head and the loops, and gathers rest_inputs.
  void run_to_cut(const Shape& symbols, std::span<const Tensor> inputs) {
    const Tail& tail = *variant.tail;
    run(symbols, inputs, head_outputs);
    const auto next = std::copy(inputs.begin(), inputs.end(), slots.begin());
    std::copy(head_outputs.tensors().begin(), head_outputs.tensors().end(), next);
    auto node = tail.loops.begin();
    for (LoopRunner& loop : loops) {
      for (const int control : {node->inputs[0], node->inputs[1]}) bring_to_host(control);
      loop.run(slots);
      ++node;
    }
    for (size_t i = 0; i < rest_inputs.size(); ++i) {
      if (tail.steers[i]) bring_to_host(tail.slots[i]);
      rest_inputs[i] = slots[tail.slots[i]];
    }
  }

  // What the device computes before a cut stays there, unless the host must look at it.
  void leave_results_on_device() {
    const std::vector<Port>& ports = variant.plan.graph.outputs;
    host_copies.resize(variant.tail->slot_count);
    for (const Step& step : variant.plan.steps) {
      for (size_t i = 0; i < ports.size(); ++i) {
        if (std::ranges::count(step.writes, ports[i].value) > 0)
          head_outputs.keep_on(i, step.on_device ? &link->device() : nullptr);
      }
    }
  }

  void bring_to_host(int slot) {
    if (link == nullptr || !link->device().holds(slots[slot].data)) return;
    const std::span<std::byte> bytes = slots[slot].bytes();
    host_copies[slot].reserve(std::ssize(bytes));
    link->complete(
        [&] { link->copy(host_copies[slot].data(), false, bytes.data(), true, std::ssize(bytes)); });
    slots[slot].data = host_copies[slot].data();
  }

  const Variant& variant;
  DeviceLink* link;
  std::optional<Instance> on_host;
  std::optional<DeviceInstance> on_device;

  // Only with a cut.
  OutputStore head_outputs;
  std::list<LoopRunner> loops;
  std::unique_ptr<Executor> rest;
  std::vector<Tensor> slots;
  std::vector<Tensor> rest_inputs;
  std::vector<AlignedBuffer> host_copies;  // For each slot.
};

Executor::Executor(const Program& program, ExecutionContext& bench) : program_(program), bench_(bench) {}
Executor::~Executor() = default;

Executor::Entry& Executor::select(std::span<const Tensor> inputs) {
  const auto found = std::find_if(entries_.begin(), entries_.end(), [&](const Entry& entry) {
    return entry.variant.matches(inputs, symbols_);
  });
  if (found != entries_.end()) {
    entries_.splice(entries_.begin(), entries_, found);
    return entries_.front();
  }
  std::shared_ptr<const Variant> variant = program_.planned_ahead();
  if (!variant || !variant->matches(inputs, symbols_)) {
    variant = program_.plan_for(inputs);
    if (!variant->matches(inputs, symbols_))
      fail(ErrorCode::kInternal, "a plan does not hold for the sizes it was made for");
  }
  if (entries_.size() == kMaxVariants) entries_.pop_back();
  return entries_.emplace_front(std::move(variant), bench_);
}

bool Executor::prepare(std::span<const Tensor> inputs, OutputStore& outputs) {
  Entry& entry = select(inputs);
  entry.bind(symbols_, entry.rest ? entry.head_outputs : outputs);
  return !entry.rest;
}

void Executor::run(std::span<const Tensor> inputs, OutputStore& outputs) {
  Executor* executor = this;
  Entry* entry = &select(inputs);
  for (int64_t cuts = 1, nodes = 0; entry->rest; ++cuts) {
    nodes += std::ssize(entry->variant.rest->graph().nodes);
    if (cuts > kMaxCuts || nodes > kMaxNodesAfterCuts) {
      fail(ErrorCode::kUnsupported,
           "sizes or branches depend on data {} times in a row, which is too often for a model of this size; "
           "export the repeated part as a Loop",
           cuts);
    }
    entry->run_to_cut(executor->symbols_, inputs);
    inputs = entry->rest_inputs;
    executor = entry->rest.get();
    entry = &executor->select(inputs);
  }
  entry->run(executor->symbols_, inputs, outputs);
}

}  // namespace npurt
