// One stage of a variant on concrete sizes: its bound kernels, a place for each of its buffers on the host
// and on the device, and the walk over its steps.
#pragma once

#include <memory>
#include <vector>

#include "runtime/execute/constant_results.h"
#include "runtime/execute/execution_context.h"
#include "runtime/execute/memory_plan.h"

namespace npurt {

class Binding {
 public:
  Binding(const Variant& variant, Stage stage, ExecutionContext& context);
  // Shares the kernels, so that rebind() has less to do.
  Binding(const Binding& other);

  // Before the first rebind(). Those steps will not run, and what they write gets no memory.
  void omit(const std::vector<bool>& steps);
  // Binds the steps that are not bound, or that depend on one of the variant's step_sizes that has `changed`.
  // It moves blocks only where one outgrows its place. After a failure the binding is of no use.
  void rebind(const Shape& symbols, const std::vector<bool>& changed);

  // Reserves memory and points `buffers` at it. What later stages read goes to `kept`.
  void place(BySide<Buffer>& kept, BufferTables& buffers);

  // Runs or queues the steps. `shared_tables` is room for those of a shared kernel. Where the device's
  // buffers are those of the last time, its runs of kernels are recorded and replayed.
  void run(const BufferTables& buffers, BufferTables& shared_tables);

 private:
  struct BoundStep {
    std::shared_ptr<BoundKernel> kernel;  // Null for a transfer.
    int64_t transfer_bytes = 0;
    Location workspace;
    bool is_stale = true;
    bool is_omitted = false;
  };
  // The blocks of one side, in the order of their lifetimes.
  struct Layout {
    std::vector<MemoryBlock> blocks;
    std::vector<int64_t> needs;  // The bytes in use.
    int64_t temporary_bytes = 0;
    int64_t kept_bytes = 0;
  };
  struct Tables {
    const BufferTables& buffers;
    BufferTables& shared;
  };

  const Step& step(size_t index) const { return variant_.plan.steps[lifetimes_.first_step + index]; }
  bool is_device_kernel(size_t index) const { return step(index).on_device && steps_[index].kernel; }
  int64_t bytes_of(ValueId buffer, const Shape& symbols) const;
  void bind_step(size_t index, const Shape& symbols);
  void lay_out(bool on_device, const Shape& symbols);
  bool repeats_locations(const BufferTables& buffers);
  void run_step(size_t index, const Tables& tables, std::byte* scratch, ThreadPool* pool);
  void run_launch(size_t first, size_t end, const Tables& tables);
  void replay(size_t first, size_t end, const Tables& tables);

  const Variant& variant_;
  Stage stage_;
  const StageLifetimes& lifetimes_;
  ExecutionContext& context_;
  std::vector<BoundStep> steps_;
  BySide<Layout> layouts_;
  int64_t scratch_bytes_ = 0;

  std::vector<std::unique_ptr<Queue::Recording>> recordings_;  // Of the device kernels from each step on.
  std::vector<Location> recorded_locations_;                   // The device's table, and its arena.
};

}  // namespace npurt
