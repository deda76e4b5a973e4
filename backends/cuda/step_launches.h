// A bound step as the list of what it launches, and the parts that all kernels build theirs from.
#pragma once

#include <functional>
#include <vector>

#include "backends/cuda/cuda_queue.h"
#include "backends/simt/split_epilogue.h"
#include "graph/ops/nn/window.h"

namespace npurt::cuda {

using simt::Operand;
using simt::Place;

class StepLaunches : public BoundKernel {
 public:
  using Action = std::function<void(const RunContext&, CudaQueue&)>;

  StepLaunches(const Plan& plan, const Step& step, const BindContext& context)
      : plan_(plan), step_(step), symbols_(context.symbols), queue_(CudaQueue::of(context.queue)) {}

  void run(const RunContext& context) override;

  // The rest is for binding.
  CudaQueue& queue() const { return queue_; }
  Stage stage() const { return step_.stage; }
  const Node& node() const { return plan_.graph.nodes[step_.node]; }
  Window window() const { return read_window(node().parameters, symbols_); }
  Operand input(size_t index) const { return simt::bind_input(plan_, step_, index, symbols_); }
  // Of an input, whatever its layout is.
  Shape base_sizes(size_t index) const { return evaluate(plan_.base_dims(node().inputs[index]), symbols_); }
  Shape result_sizes() const { return evaluate(plan_.graph.dims(node().outputs[0]), symbols_); }
  simt::BoundProgram program() const { return simt::bind_program(plan_, step_, symbols_); }
  // In which the node's factors are multiplied.
  DType product_dtype() const;
  bool allows_tf32() const;
  DType matmul_result_dtype() const;

  void add(Action action);
  // For one that only calls CudaQueue::defer().
  void add_deferring(Action action) { actions_.push_back(std::move(action)); }
  void add(const simt::BoundProgram& program);
  // Adds a copy to the workspace, and returns that.
  Operand add_dense_copy(const Operand& operand, DType dtype);
  // The operand itself where it is dense, of `dtype` and aligned to 16 bytes.
  Operand make_dense(const Operand& operand, DType dtype);
  Place reserve(int64_t bytes) { return workspace.add(DType::kU8, {bytes}).place; }

  // Offers `accepts` ever less of the epilogue, until it has added a kernel; then adds the rest. Returns
  // false, with nothing added, where it takes not even the bare result.
  bool add_with_epilogue(simt::Abilities most, FunctionRef<bool(const simt::SplitEpilogue&)> accepts);

  simt::Workspace workspace;

 private:
  const Plan& plan_;
  const Step& step_;
  std::span<const int64_t> symbols_;
  CudaQueue& queue_;
  std::vector<Action> actions_;
};

// Null for a place that is left out.
inline std::byte* start_of(const std::optional<Place>& place, const RunContext& context) {
  return place ? place->start(context) : nullptr;
}

inline char* as_chars(std::byte* bytes) { return reinterpret_cast<char*>(bytes); }

}  // namespace npurt::cuda
