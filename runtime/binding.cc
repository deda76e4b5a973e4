#include "runtime/binding.h"

#include <algorithm>

#include "base/aligned_buffer.h"
#include "base/checked.h"

namespace npurt {

Binding::Binding(const Variant& variant, const Shape& symbols, int threads) : symbols(symbols) {
  const Plan& plan = variant.plan;
  const Graph& graph = plan.graph;
  for (const Dims& dims : plan.output_dims) output_shapes.push_back(evaluate(dims, symbols));

  constexpr int kUnplaced = -1;
  constexpr int kExternal = -2;
  struct Place {
    size_t stage = 0;
    int block = kUnplaced;
  };
  std::vector<Place> places(graph.values.size());
  for (const Port& port : graph.outputs) places[port.value].block = kExternal;

  std::vector<int> workspaces;
  for (size_t index = 0; index < plan.steps.size(); ++index) {
    const Step& step = plan.steps[index];
    const auto stage = static_cast<size_t>(step.stage);
    Arena& arena = arenas[stage];
    const auto add_block = [&](ValueId value, int64_t bytes) {
      arena.blocks.push_back({bytes, step.launch, step.launch});
      arena.values.push_back(value);
      return static_cast<int>(arena.blocks.size()) - 1;
    };
    const auto keep_alive = [&](ValueId value) {
      const Place& place = places[value];
      if (place.block >= 0) arenas[place.stage].blocks[place.block].last = step.launch;
    };
    for (const ValueId value : step.writes) {
      if (places[value].block == kUnplaced) {
        int64_t count = 1;
        for (const Dim& dim : graph.dims(value)) count = checked_mul(count, dim.evaluate(symbols));
        places[value] = {stage, add_block(value, byte_size(graph.dtype(value), count))};
      }
      keep_alive(value);
    }
    // A later stage's launches come after all of this one's, so what it reads lasts to this one's end.
    std::for_each(step.reads.begin(), step.reads.end(), keep_alive);

    const BoundKernel& kernel = *kernels.emplace_back(variant.kernels[index]->bind({symbols, threads}));
    workspaces.push_back(add_block(kNoValue, kernel.workspace_bytes));
    scratch_bytes = std::max(scratch_bytes, round_up(kernel.scratch_bytes, kAlignment));
    for (size_t later = stage; later < kStageCount; ++later) arenas[later].end_step = index + 1;
  }

  for (Arena& arena : arenas) arena.bytes = place_blocks(arena.blocks);
  for (size_t index = 0; index < plan.steps.size(); ++index) {
    workspace_offsets.push_back(
        arenas[static_cast<size_t>(plan.steps[index].stage)].blocks[workspaces[index]].offset);
  }
}

}  // namespace npurt
