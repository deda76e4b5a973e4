// A variant on concrete sizes: bound kernels, and a place for every buffer.
#pragma once

#include <array>
#include <memory>
#include <vector>

#include "runtime/execute/memory_plan.h"
#include "runtime/plans/program.h"

namespace npurt {

inline constexpr size_t kStageCount = 3;

class Binding {
 public:
  Binding(const Variant& variant, const Shape& symbols, int threads);

  // Binds again only the steps whose sizes change, and moves blocks only where one outgrows its place. After
  // a failure the binding is of no use.
  void rebind(const Variant& variant, const Shape& new_symbols, int threads);

  // Each stage has an arena, since its results outlast the runs of the next.
  struct Arena {
    std::vector<MemoryBlock> blocks;
    std::vector<ValueId> values;  // For each block; kNoValue for a step's workspace.
    std::vector<int64_t> needs;   // For each block: the bytes in use.
    int64_t bytes = 0;
    size_t end_step = 0;  // The stage's steps begin where the earlier stage's end.
  };

  Shape symbols;
  std::vector<std::shared_ptr<BoundKernel>> kernels;  // For each step.
  std::vector<int64_t> workspace_offsets;             // For each step.
  std::array<Arena, kStageCount> arenas;
  int64_t scratch_bytes = 0;
  std::vector<Shape> output_shapes;

 private:
  struct Place {
    static constexpr int kUnplaced = -1;
    static constexpr int kExternal = -2;
    size_t stage = 0;
    int block = kUnplaced;
  };

  void list_blocks(const Variant& variant);
  void bind_step(const Variant& variant, size_t step, int threads);
  void place_outgrown_arenas(bool has_cache);

  Shape sizes_;  // The values of the variant's step_sizes.
  std::vector<bool> changed_;
  std::vector<Place> places_;      // For each value.
  std::vector<Place> workspaces_;  // For each step.
};

}  // namespace npurt
