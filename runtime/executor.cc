#include "runtime/executor.h"

#include <algorithm>

#include "base/error.h"
#include "runtime/loop_runner.h"

namespace npurt {
namespace {

constexpr size_t kMaxVariants = 8;

}  // namespace

struct Executor::Entry {
  Entry(std::shared_ptr<const Variant> planned, Workbench& bench) : instance(std::move(planned), bench) {
    const Variant& variant = instance.variant();
    if (!variant.tail) return;
    head_outputs = OutputStore(variant.plan.graph.outputs.size());
    for (size_t i = 0; i < variant.loop_bodies.size(); ++i)
      loops.emplace_back(variant.tail->loops[i], *variant.loop_bodies[i], bench);
    rest = std::make_unique<Executor>(*variant.rest, bench);
    slots.resize(variant.tail->slot_count);
    rest_inputs.resize(variant.tail->slots.size());
  }

  // Runs the head and the loops, and gathers rest_inputs.
  void run_to_cut(const Shape& symbols, std::span<const Tensor> inputs) {
    instance.bind(symbols, head_outputs);
    instance.run(inputs, head_outputs);
    const auto next = std::copy(inputs.begin(), inputs.end(), slots.begin());
    std::copy(head_outputs.tensors().begin(), head_outputs.tensors().end(), next);
    for (LoopRunner& loop : loops) loop.run(slots);
    for (size_t i = 0; i < rest_inputs.size(); ++i) rest_inputs[i] = slots[instance.variant().tail->slots[i]];
  }

  Instance instance;

  // Only with a cut.
  OutputStore head_outputs;
  std::list<LoopRunner> loops;
  std::unique_ptr<Executor> rest;
  std::vector<Tensor> slots;
  std::vector<Tensor> rest_inputs;
};

Executor::Executor(const Program& program, Workbench& bench) : program_(program), bench_(bench) {}
Executor::~Executor() = default;

Executor::Entry& Executor::select(std::span<const Tensor> inputs) {
  const auto found = std::find_if(entries_.begin(), entries_.end(), [&](const Entry& entry) {
    return entry.instance.variant().matches(inputs, symbols_);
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
  entry.instance.bind(symbols_, entry.rest ? entry.head_outputs : outputs);
  return !entry.rest;
}

void Executor::run(std::span<const Tensor> inputs, OutputStore& outputs) {
  Executor* executor = this;
  Entry* entry = &select(inputs);
  while (entry->rest) {
    entry->run_to_cut(executor->symbols_, inputs);
    inputs = entry->rest_inputs;
    executor = entry->rest.get();
    entry = &executor->select(inputs);
  }
  entry->instance.bind(executor->symbols_, outputs);
  entry->instance.run(inputs, outputs);
}

}  // namespace npurt
