#include "runtime/execute/executor.h"

#include <algorithm>

#include "base/error.h"
#include "runtime/execute/loop_runner.h"
#include "runtime/plans/input_patterns.h"

namespace npurt {

Executor::Executor(const Planner& planner, ExecutionContext& context, PlanCache& plans)
    : planner_(planner),
      linear_(planner.linear()),
      context_(context),
      plans_(plans),
      frame_(linear_, context) {}

Executor::~Executor() = default;

void Executor::take(std::span<const Tensor> inputs, const OutputStore& outputs, bool has_elements) {
  plans_.begin_run();
  frame_.release_all();
  frame_.has_elements = has_elements;
  padding_ = 0;
  has_slots_ = inputs.size() > linear_.graph->inputs.size();
  for (int variable = 0; variable < std::ssize(inputs); ++variable) {
    FrameValue& value = frame_.input(variable);
    value.tensor = inputs[variable];
    value.device = has_elements ? outputs.device_of(variable, value.tensor.data) : nullptr;
  }
}

// Sets symbols_.
bool Executor::suits(const Variant& variant) {
  symbols_.assign(variant.symbol_names.size(), 0);
  for (size_t index = 0; index < variant.patterns.size(); ++index) {
    const int variable = variant.ports.inputs[index];
    if (variant.patterns[index].reads_elements() && !frame_.fetch(variable)) return false;
    if (!variant.matches_input(index, frame_[variable].tensor, symbols_)) return false;
    if (variant.patterns[index].is_ones && frame_.fetch(variable) && !is_all_ones(frame_[variable].tensor))
      return false;
  }
  return variant.passes_guards(symbols_);
}

// Null where the segment needs elements, and the run is only prepared.
Instance* Executor::bind(int position) {
  const PlanCache::Position key = &linear_.code[position];
  Instance* instance = plans_.find(key, [&](const Variant& variant) { return suits(variant); });
  if (instance == nullptr) {
    std::shared_ptr<const Variant> variant =
        position == 0 && !has_slots_ ? planner_.planned_ahead() : nullptr;
    const bool is_models = variant && variant->ports.end > position && suits(*variant);
    if (!is_models) variant = planner_.plan(position, frame_, has_slots_);
    if (variant->ports.end == position) return nullptr;
    if (!suits(*variant)) fail(ErrorCode::kInternal, "a plan does not hold for the sizes it was made for");
    instance = &plans_.add(key, std::move(variant), is_models, context_);
  }
  if (has_slots_) check_slot_masks(instance->variant(), frame_);
  // A profile shows the true sizes.
  if (instance->variant().cache_lengths && !has_slots_)
    padding_ = cache_padding_.apply(instance->variant(), frame_, symbols_, may_pad_ && !context_.profile);
  instance->bind(symbols_);
  return instance;
}

const Shape& Executor::output_shape(const Instance& instance, size_t index) {
  const Shape& bound = instance.output_shape(index);
  if (padding_ == 0 || !instance.variant().lifetimes.outputs[index].is_cache) return bound;
  cache_shape_ = bound;
  cache_shape_[0] -= padding_;
  return cache_shape_;
}

bool Executor::prepare(std::span<const Tensor> inputs, OutputStore& outputs) {
  if (linear_.code.empty()) return true;
  take(inputs, outputs, false);
  const Instance* instance = bind(0);
  if (instance == nullptr || instance->variant().ports.end < linear_.end()) return false;
  const Variant& variant = instance->variant();
  if (std::ranges::any_of(variant.patterns, &InputPattern::is_ones)) return false;
  for (size_t index = 0; index < variant.ports.outputs.size(); ++index)
    outputs.describe(variant.ports.outputs[index].port, variant.plan.graph.outputs[index].dtype,
                     output_shape(*instance, index));
  return true;
}

void Executor::run(std::span<const Tensor> inputs, OutputStore& outputs) {
  take(inputs, outputs, true);
  try {
    return run_from(0, &outputs);
  } catch (const Error& error) {
    if (padding_ == 0 || error.code() != kInvalid) throw;
  }
  // The padding itself may be at fault, as where a mask looks its distances up in a shorter table.
  may_pad_ = false;
  try {
    take(inputs, outputs, true);
    run_from(0, &outputs);
  } catch (...) {
    may_pad_ = true;
    throw;
  }
}

void Executor::run_from(int position, OutputStore* outputs) {
  while (position < linear_.end()) {
    if (linear_.code[position].kind == Instruction::Kind::kLoop) {
      run_loop(position++);
    } else {
      Instance& instance = *bind(position);
      run_segment(position, instance, outputs);
      position = instance.variant().ports.end;
    }
    frame_.release_before(position);
  }
}

Instance::PortMemory Executor::input_memory(int variable, const BufferLifetimes::PortPlace& place) {
  const FrameValue& value = frame_[variable];
  const int64_t bytes = std::ssize(value.tensor.bytes());
  // What a Loop captures or carries on in the same memory stays put from one iteration to the next, so a
  // device reads it where it is, and is still replayed.
  const Variable& own = linear_.variables[variable];
  const bool is_put = own.last_use == Variable::kForEver || (own.is_carried && value.device != nullptr);
  const bool stays = is_put && place.has_block[1] && !place.has_block[0];
  if (stays) frame_.move_to(variable, context_.space(true));
  return {value.location(), bytes, stays && static_cast<bool>(value.block)};
}

void Executor::run_segment(int position, Instance& instance, OutputStore* outputs) {
  const Variant& variant = instance.variant();
  const SegmentPorts& ports = variant.ports;
  if (ports.end < linear_.end() || outputs == nullptr) frame_.grow();
  inputs_.clear();
  for (size_t index = 0; index < ports.inputs.size(); ++index)
    inputs_.push_back(input_memory(ports.inputs[index], variant.lifetimes.inputs[index]));

  outputs_.clear();
  for (size_t index = 0; index < ports.outputs.size(); ++index) {
    const SegmentPorts::Output& output = ports.outputs[index];
    const Port& port = variant.plan.graph.outputs[index];
    const Shape& shape = output_shape(instance, index);
    const BufferLifetimes::PortPlace& place = variant.lifetimes.outputs[index];
    const Device* writer = context_.space(place.on_device);
    Instance::PortMemory& memory =
        outputs_.emplace_back(Instance::PortMemory{{}, byte_size(port.dtype, element_count(shape))});
    if (output.port >= 0) {
      outputs->describe(output.port, port.dtype, shape);
      memory.location = outputs->place(output.port, port.name, writer, place.is_cache);
    }
    if (output.variable < 0) continue;
    FrameValue& value = frame_.define(output.variable);
    if (output.port < 0) {
      value.block = place.is_cache ? block_to_update(variant, index, memory.bytes, writer)
                                   : context_.blocks.take(memory.bytes, writer);
      memory.location = value.block.buffer().start();
    }
    value.tensor.dtype = port.dtype;
    value.tensor.shape = shape;
    value.tensor.data = memory.location.address();
    value.device = memory.location.device;
    value.origin = position;
    value.follows_from_sizes = output.has_contents;
  }
  const auto on_queued = [&] {
    if (outputs != nullptr && outputs->on_queued && ports.end == linear_.end()) outputs->on_queued();
  };
  if (!outputs_.empty()) instance.run(inputs_, outputs_, on_queued);
  for (const SegmentPorts::Alias& alias : ports.aliases) frame_.assign(alias.to, frame_[alias.from]);
}

// A block that starts with the input of an in-place update. It is the input's own where no other value would
// see the change. Doubling keeps the copying linear.
BlockPool::Hold Executor::block_to_update(const Variant& variant, size_t output, int64_t bytes,
                                          const Device* writer) {
  const CacheUpdate& update = *std::ranges::find(variant.cache_updates, output, &CacheUpdate::output);
  const size_t input = update.input;
  const FrameValue& old = frame_[variant.ports.inputs[input]];
  if (old.device == writer &&
      (update.overwrites ? old.block.is_sole() : old.block.extend(inputs_[input].bytes, bytes)))
    return old.block;
  const BlockPool::Hold block = context_.blocks.take(bytes, writer, update.overwrites ? 0 : bytes);
  context_.copy_now(block.buffer().start(), old.location(), inputs_[input].bytes);
  return block;
}

void Executor::run_loop(int position) {
  std::unique_ptr<LoopRunner>& loop = loops_[position];
  if (!loop)
    loop = std::make_unique<LoopRunner>(linear_.code[position], planner_.body(position), context_, plans_);
  loop->run(frame_, position);
}

}  // namespace npurt
