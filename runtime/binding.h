// A variant on concrete sizes: bound kernels, and a place for every buffer.
#pragma once

#include <array>
#include <memory>
#include <vector>

#include "runtime/memory_plan.h"
#include "runtime/program.h"

namespace npurt {

inline constexpr size_t kStageCount = 3;

struct Binding {
  Binding(const Variant& variant, const Shape& symbols, int threads);

  // Each stage has an arena, since its results outlast the runs of the next.
  struct Arena {
    std::vector<MemoryBlock> blocks;
    std::vector<ValueId> values;  // For each block; kNoValue for a step's workspace.
    int64_t bytes = 0;
    size_t end_step = 0;  // The stage's steps begin where the earlier stage's end.
  };

  Shape symbols;
  std::vector<std::unique_ptr<BoundKernel>> kernels;  // For each step.
  std::vector<int64_t> workspace_offsets;             // For each step.
  std::array<Arena, kStageCount> arenas;
  int64_t scratch_bytes = 0;
  std::vector<Shape> output_shapes;
};

}  // namespace npurt
