// Runs a graph inside one session, on the host or on a device: segment after segment, each through a plan
// that suits its inputs, with the Loops between them.
#pragma once

#include <memory>
#include <span>
#include <unordered_map>
#include <vector>

#include "runtime/execute/cache_padding.h"
#include "runtime/execute/frame.h"
#include "runtime/execute/output_store.h"
#include "runtime/execute/plan_cache.h"

namespace npurt {

class LoopRunner;

class Executor {
 public:
  Executor(const Planner& planner, ExecutionContext& context, PlanCache& plans);
  ~Executor();

  // For a model. `inputs` may be on either side, and may end with the slots' padding.
  //
  // Returns whether the outputs could be described, which needs a plan without a cut that holds for any
  // elements.
  bool prepare(std::span<const Tensor> inputs, OutputStore& outputs);
  void run(std::span<const Tensor> inputs, OutputStore& outputs);

  // For a Loop's body, whose inputs and results are in the frame.
  Frame& frame() { return frame_; }
  void run_from(int position, OutputStore* outputs);

 private:
  void take(std::span<const Tensor> inputs, const OutputStore& outputs, bool has_elements);
  bool suits(const Variant& variant);
  Instance* bind(int position);
  const Shape& output_shape(const Instance& instance, size_t index);
  Instance::PortMemory input_memory(int variable, const BufferLifetimes::PortPlace& place);
  void run_segment(int position, Instance& instance, OutputStore* outputs);
  BlockPool::Hold block_to_update(const Variant& variant, size_t output, int64_t bytes, const Device* writer);
  void run_loop(int position);

  const Planner& planner_;
  const LinearGraph& linear_;
  ExecutionContext& context_;
  PlanCache& plans_;
  Frame frame_;
  bool has_slots_ = false;
  CachePadding cache_padding_;
  bool may_pad_ = true;
  int64_t padding_ = 0;  // Of this run, without slots.
  Shape cache_shape_;
  std::unordered_map<int, std::unique_ptr<LoopRunner>> loops_;

  // Of the current segment.
  Shape symbols_;
  std::vector<Instance::PortMemory> inputs_;
  std::vector<Instance::PortMemory> outputs_;
};

}  // namespace npurt
