#include "runtime/plans/buffer_lifetimes.h"

#include <algorithm>

namespace npurt {
namespace {

// For each buffer, the sides on which steps use it.
std::vector<BySide<bool>> find_sides(const Plan& plan) {
  std::vector<BySide<bool>> sides(plan.graph.values.size());
  for (const Step& step : plan.steps) {
    for (const ValueId buffer : step.reads) sides[buffer][step.on_device != is_transfer(step)] = true;
    for (const ValueId buffer : step.writes) sides[buffer][step.on_device] = true;
  }
  return sides;
}

std::vector<ValueId> buffers_of(const CacheUpdate& update) {
  std::vector<ValueId> buffers = update.buffers;
  if (update.part != kNoValue) buffers.push_back(update.part);
  return buffers;
}

class BlockLister {
 public:
  BlockLister(const Plan& plan, BufferLifetimes& lifetimes) : plan_(plan), lifetimes_(lifetimes) {
    for (std::vector<Place>& side : places_) side.resize(plan.graph.values.size());
  }

  void leave_out(ValueId buffer) { places_[0][buffer].block = places_[1][buffer].block = kExternal; }
  void mark_input(ValueId buffer) { places_[0][buffer].block = places_[1][buffer].block = kInput; }
  bool has_block(ValueId buffer, bool on_device) const { return places_[on_device][buffer].block >= 0; }

  void add_step(int index) {
    const Step& step = plan_.steps[index];
    for (const ValueId buffer : step.reads) use(buffer, step.on_device != is_transfer(step), index, false);
    for (const ValueId buffer : step.writes) use(buffer, step.on_device, index, true);
    if (!is_transfer(step))
      blocks(step.stage, step.on_device).push_back({kNoValue, index, step.launch, step.launch});
  }

  void keep_to_end(ValueId buffer, bool on_device) {
    if (has_block(buffer, on_device)) use(buffer, on_device, static_cast<int>(plan_.steps.size()) - 1, false);
  }

 private:
  static constexpr int kUnwritten = -1;
  static constexpr int kInput = -2;
  static constexpr int kExternal = -3;
  struct Place {
    Stage stage = Stage::kOnce;
    int block = kUnwritten;
  };

  std::vector<BlockLifetime>& blocks(Stage stage, bool on_device) {
    return lifetimes_.stages[static_cast<size_t>(stage)].blocks[on_device];
  }

  void use(ValueId buffer, bool on_device, int index, bool writes) {
    const Step& step = plan_.steps[index];
    Place& place = places_[on_device][buffer];
    if (place.block == kInput || (place.block == kUnwritten && writes)) {
      std::vector<BlockLifetime>& own = blocks(step.stage, on_device);
      own.push_back({buffer, index, writes ? step.launch : 0, step.launch});
      place = {step.stage, static_cast<int>(own.size()) - 1};
    }
    if (place.block < 0) return;
    BlockLifetime& block = blocks(place.stage, on_device)[place.block];
    if (place.stage == step.stage) block.last = step.launch;
    block.is_kept |= place.stage != step.stage;
  }

  const Plan& plan_;
  BufferLifetimes& lifetimes_;
  BySide<std::vector<Place>> places_;
};

}  // namespace

BufferLifetimes list_buffer_lifetimes(const Plan& plan, std::span<const CacheUpdate> updates,
                                      bool has_device) {
  const Graph& graph = plan.graph;
  BufferLifetimes lifetimes;
  BlockLister lister(plan, lifetimes);
  for (const Port& port : graph.inputs)
    has_device ? lister.mark_input(port.value) : lister.leave_out(port.value);
  for (const Port& port : graph.outputs) {
    if (!has_device) lister.leave_out(port.value);
  }
  for (const CacheUpdate& update : updates) {
    for (const ValueId buffer : buffers_of(update)) lister.leave_out(buffer);
  }

  std::vector<bool> ends_on_device(graph.values.size());
  for (int index = 0; index < std::ssize(plan.steps); ++index) {
    const Step& step = plan.steps[index];
    lister.add_step(index);
    for (const ValueId buffer : step.writes)
      ends_on_device[buffer] = is_transfer(step) ? ends_on_device[buffer] : step.on_device;
    for (auto stage = static_cast<size_t>(step.stage); stage < kStageCount; ++stage)
      lifetimes.stages[stage].end_step = index + 1;
  }
  for (size_t stage = 1; stage < kStageCount; ++stage)
    lifetimes.stages[stage].first_step = lifetimes.stages[stage - 1].end_step;

  const auto place_of = [&](const Port& port) {
    return BufferLifetimes::PortPlace{
        {lister.has_block(port.value, false), lister.has_block(port.value, true)},
        ends_on_device[port.value]};
  };
  for (const Port& port : graph.inputs) lifetimes.inputs.push_back(place_of(port));
  for (const Port& port : graph.outputs) {
    lifetimes.outputs.push_back(place_of(port));
    lister.keep_to_end(port.value, ends_on_device[port.value]);
  }
  for (const CacheUpdate& update : updates) {
    const bool on_device = std::ranges::any_of(
        buffers_of(update), [&](ValueId buffer) -> bool { return ends_on_device[buffer]; });
    lifetimes.inputs[update.input] =
        lifetimes.outputs[update.output] = {.on_device = on_device, .is_cache = true};
  }
  return lifetimes;
}

std::vector<CacheUpdate> updates_on_both_sides(const Plan& plan, std::span<const CacheUpdate> updates) {
  const std::vector<BySide<bool>> sides = find_sides(plan);
  std::vector<CacheUpdate> found;
  for (const CacheUpdate& update : updates) {
    const auto is_used_on = [&](bool on_device) {
      return std::ranges::any_of(buffers_of(update),
                                 [&](ValueId buffer) { return sides[buffer][on_device]; });
    };
    if (is_used_on(false) && is_used_on(true)) found.push_back(update);
  }
  return found;
}

}  // namespace npurt
