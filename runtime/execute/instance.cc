#include "runtime/execute/instance.h"

#include <algorithm>
#include <utility>

#include "base/current.h"
#include "base/host_loop.h"
#include "runtime/execute/shared_constants.h"

namespace npurt {
namespace {

// Kernels take a null pointer for an operand that is left out, so an empty tensor needs an address.
alignas(kAlignment) std::byte g_nowhere[1];

std::byte* address_or_nowhere(const std::byte* address) {
  return address != nullptr ? const_cast<std::byte*>(address) : g_nowhere;
}

}  // namespace

void Instance::run_once_stage(const Shape& symbols, const std::shared_ptr<ConstantResults>& results) {
  const Plan& plan = variant_->plan;
  *results = {};
  BufferTables& buffers = results->buffers;
  for (const Value& value : plan.graph.values)
    buffers.host.push_back(address_or_nowhere(value.constant ? value.constant->data : nullptr));
  Binding once(*variant_, Stage::kOnce, context_);
  std::optional<ConstantSharing> sharing;
  if (context_.link) {
    buffers.device.resize(plan.graph.values.size());
    sharing.emplace(plan, variant_->lifetimes.stages[0], *variant_->shared_constants, *results);
    once.omit(sharing->omitted_steps());
  }
  const int64_t arena_bytes = context_.arenas[1].size();
  context_.complete([&] {
    if (context_.profile) context_.profile->enter(variant_, symbols);
    once.rebind(symbols, changed_);
    once.place(results->memory, buffers);
    if (sharing) sharing->point_at_found(buffers);
    once.run(buffers, shared_tables_);
  });
  // It has held the largest weight as the file stores it.
  if (context_.arenas[1].size() > arena_bytes) context_.arenas[1] = {};
  if (sharing) sharing->offer(results);
  results->is_made = true;
}

void Instance::make_constants(const Shape& symbols) {
  const std::shared_ptr<ConstantResults> results =
      variant_->device_weights ? variant_->device_weights : std::make_shared<ConstantResults>();
  const size_t values = variant_->plan.graph.values.size();
  shared_tables_.host.resize(values);
  shared_tables_.device.resize(context_.link ? values : 0);
  changed_.resize(variant_->step_sizes.sizes.size());
  std::unique_lock<std::mutex> lock;
  if (variant_->shared_constants) lock = std::unique_lock(variant_->shared_constants->mutex);
  const SharedLockScope scope;
  const Current locked(lock ? &scope : nullptr);
  if (!results->is_made) run_once_stage(symbols, results);
  buffers_ = results->buffers;
  constants_ = results;
}

void Instance::bind(const Shape& symbols) {
  // Before the other kernels are bound, which may wait for a device's library that is still starting.
  if (!constants_) make_constants(symbols);
  const auto found = std::ranges::find(bound_, symbols, &Bound::symbols);
  if (found == bound_.begin() && found != bound_.end()) return;
  has_bind_results_ = false;
  if (found != bound_.end()) return bound_.splice(bound_.begin(), bound_, found);

  std::list<Bound> next;  // Apart from the rest, so that a failure drops it.
  if (bound_.empty()) {
    next.push_back({{*variant_, Stage::kBind, context_}, {*variant_, Stage::kRun, context_}});
  } else if (bound_.size() < kMaxBindings) {
    next.push_back(bound_.front());
  } else {
    next.splice(next.begin(), bound_, std::prev(bound_.end()));
  }
  context_.complete([&] { rebind(next.front(), symbols); });
  bound_.splice(bound_.begin(), next);
}

void Instance::rebind(Bound& bound, const Shape& symbols) {
  bound.symbols = symbols;
  const auto evaluate_dim = [&](const Dim& dim) { return dim.evaluate(symbols); };
  const std::vector<Dims>& output_dims = variant_->plan.output_dims;
  bound.output_shapes.resize(output_dims.size());
  for (size_t index = 0; index < output_dims.size(); ++index) {
    bound.output_shapes[index].resize(output_dims[index].size());
    std::ranges::transform(output_dims[index], bound.output_shapes[index].begin(), evaluate_dim);
  }
  bound.step_sizes.resize(changed_.size());
  for (size_t index = 0; index < changed_.size(); ++index) {
    const int64_t size = evaluate_dim(variant_->step_sizes.sizes[index]);
    changed_[index] = std::exchange(bound.step_sizes[index], size) != size;
  }
  bound.bind_stage.rebind(symbols, changed_);
  bound.run_stage.rebind(symbols, changed_);
}

void Instance::run(std::span<const PortMemory> inputs, std::span<const PortMemory> outputs,
                   FunctionRef<void()> on_queued) {
  Bound& bound = bound_.front();
  if (context_.profile) context_.profile->enter(variant_, bound.symbols);
  if (!has_bind_results_) {
    context_.complete([&] {
      bound.bind_stage.place(bind_results_, buffers_);
      bound.bind_stage.run(buffers_, shared_tables_);
    });
    has_bind_results_ = true;
  }
  context_.complete([&] {
    bound.run_stage.place(bind_results_, buffers_);
    take_inputs(inputs);
    point_at_outputs(inputs, outputs);
    bound.run_stage.run(buffers_, shared_tables_);
    give_outputs(outputs);
    on_queued();
  });
}

void Instance::take_inputs(std::span<const PortMemory> inputs) {
  for (size_t index = 0; index < inputs.size(); ++index) {
    const auto& [location, bytes, is_read_in_place] = inputs[index];
    const ValueId buffer = variant_->plan.graph.inputs[index].value;
    for (const bool on_device : {false, true}) {
      if (!on_device && !location.on_device()) {
        buffers_.host[buffer] = address_or_nowhere(location.address());
      } else if (on_device && is_read_in_place) {
        buffers_.set(buffer, location);
      } else if (variant_->lifetimes.inputs[index].has_block[on_device]) {
        context_.link->copy(buffers_.at(on_device, buffer), location, bytes);
      }
    }
  }
}

void Instance::point_at_outputs(std::span<const PortMemory> inputs, std::span<const PortMemory> outputs) {
  const Graph& graph = variant_->plan.graph;
  for (size_t index = 0; !context_.link && index < outputs.size(); ++index)
    buffers_.host[graph.outputs[index].value] = outputs[index].location.address();
  for (const CacheUpdate& update : variant_->cache_updates) {
    const Location cache = outputs[update.output].location;
    for (const ValueId buffer : update.buffers) buffers_.set(buffer, cache);
    if (update.part != kNoValue) buffers_.set(update.part, cache + inputs[update.input].bytes);
  }
}

void Instance::give_outputs(std::span<const PortMemory> outputs) {
  for (size_t index = 0; index < outputs.size(); ++index) {
    const BufferLifetimes::PortPlace& place = variant_->lifetimes.outputs[index];
    if (!place.has_block[place.on_device]) continue;
    const Location result = buffers_.at(place.on_device, variant_->plan.graph.outputs[index].value);
    context_.link->copy(outputs[index].location, result, outputs[index].bytes);
  }
}

}  // namespace npurt
