#include "runtime/execute/binding.h"

#include <algorithm>
#include <functional>
#include <utility>

#include "base/aligned_buffer.h"
#include "base/checked.h"

namespace npurt {
namespace {

// A block that creeps up, as a mask does with a cache, gets room to go on without a new placement.
int64_t with_slack(int64_t before, int64_t needed) {
  constexpr int64_t kSmall = 1024;
  const int64_t slack = before / 4 + kSmall;
  return before > 0 && needed - before <= slack / 8 ? checked_add(needed, slack) : needed;
}

}  // namespace

Binding::Binding(const Variant& variant, const Shape& symbols, int threads)
    : kernels(variant.plan.steps.size()),
      workspace_offsets(kernels.size()),
      output_shapes(variant.plan.output_dims.size()),
      sizes_(variant.step_sizes.sizes.size()),
      changed_(sizes_.size()),
      places_(variant.plan.graph.values.size()) {
  list_blocks(variant);
  rebind(variant, symbols, threads);
}

void Binding::list_blocks(const Variant& variant) {
  const Plan& plan = variant.plan;
  for (const Port& port : plan.graph.outputs) places_[port.value].block = Place::kExternal;
  for (const Append& append : variant.appends) places_[append.part].block = Place::kExternal;

  for (size_t index = 0; index < plan.steps.size(); ++index) {
    const Step& step = plan.steps[index];
    const auto stage = static_cast<size_t>(step.stage);
    Arena& arena = arenas[stage];
    const auto add_block = [&](ValueId value) {
      arena.blocks.push_back({0, step.launch, step.launch});
      arena.values.push_back(value);
      arena.needs.push_back(0);
      return Place{stage, static_cast<int>(arena.blocks.size()) - 1};
    };
    const auto keep_alive = [&](ValueId value) {
      const Place& place = places_[value];
      if (place.block >= 0) arenas[place.stage].blocks[place.block].last = step.launch;
    };
    for (const ValueId value : step.writes) {
      if (places_[value].block == Place::kUnplaced) places_[value] = add_block(value);
      keep_alive(value);
    }
    // A later stage's launches come after all of this one's, so what it reads lasts to this one's end.
    std::for_each(step.reads.begin(), step.reads.end(), keep_alive);
    workspaces_.push_back(add_block(kNoValue));
    for (size_t later = stage; later < kStageCount; ++later) arenas[later].end_step = index + 1;
  }
}

void Binding::rebind(const Variant& variant, const Shape& new_symbols, int threads) {
  symbols = new_symbols;
  for (size_t index = 0; index < output_shapes.size(); ++index) {
    const Dims& dims = variant.plan.output_dims[index];
    output_shapes[index].resize(dims.size());
    std::ranges::transform(dims, output_shapes[index].begin(),
                           [&](const Dim& dim) { return dim.evaluate(symbols); });
  }
  for (size_t index = 0; index < sizes_.size(); ++index) {
    const int64_t size = variant.step_sizes.sizes[index].evaluate(symbols);
    changed_[index] = std::exchange(sizes_[index], size) != size;
  }
  scratch_bytes = 0;
  for (size_t step = 0; step < kernels.size(); ++step) {
    const auto has_changed = [&](int size) -> bool { return changed_[size]; };
    if (!kernels[step] || std::ranges::any_of(variant.step_sizes.of_step[step], has_changed))
      bind_step(variant, step, threads);
    scratch_bytes = std::max(scratch_bytes, kernels[step]->scratch_bytes);
  }
  scratch_bytes = round_up(scratch_bytes, kAlignment);
  place_outgrown_arenas(!variant.appends.empty());
}

void Binding::bind_step(const Variant& variant, size_t step, int threads) {
  const Graph& graph = variant.plan.graph;
  for (const ValueId value : variant.plan.steps[step].writes) {
    const Place& place = places_[value];
    if (place.block < 0) continue;
    int64_t count = 1;
    for (const Dim& dim : graph.dims(value)) count = checked_mul(count, dim.evaluate(symbols));
    arenas[place.stage].needs[place.block] = byte_size(graph.dtype(value), count);
  }
  const int original = variant.twins[step].original;
  kernels[step] = original >= 0 ? kernels[original] : variant.kernels[step]->bind({symbols, threads});
  arenas[workspaces_[step].stage].needs[workspaces_[step].block] = kernels[step]->workspace_bytes;
}

void Binding::place_outgrown_arenas(bool has_cache) {
  for (Arena& arena : arenas) {
    if (std::ranges::equal(arena.needs, arena.blocks, std::less_equal(), {}, &MemoryBlock::bytes)) continue;
    for (size_t index = 0; index < arena.blocks.size(); ++index) {
      int64_t& bytes = arena.blocks[index].bytes;
      bytes = has_cache && arena.needs[index] > bytes ? with_slack(bytes, arena.needs[index])
                                                      : arena.needs[index];
    }
    arena.bytes = place_blocks(arena.blocks);
  }
  for (size_t step = 0; step < kernels.size(); ++step)
    workspace_offsets[step] = arenas[workspaces_[step].stage].blocks[workspaces_[step].block].offset;
}

}  // namespace npurt
