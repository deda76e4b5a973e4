// The tensors of a linear graph's variables, between its segments.
#pragma once

#include <utility>
#include <vector>

#include "runtime/execute/execution_context.h"
#include "runtime/plans/planner.h"

namespace npurt {

struct FrameValue {
  Tensor tensor;
  const Device* device = nullptr;  // Where its elements are.
  BlockPool::Hold block;           // Empty where the memory is a port's.
  int origin = -1;
  bool follows_from_sizes = false;

  Location location() const { return {device, tensor.data}; }
};

class Frame final : public PlanInputs {
 public:
  Frame(const LinearGraph& linear, ExecutionContext& context);

  const FrameValue& operator[](int variable) const { return values_[variable]; }
  // Lets go of the variable's old value. The caller fills in the new one.
  FrameValue& define(int variable);
  // For an input of the model, whose memory is its caller's.
  FrameValue& input(int variable) { return values_[variable]; }
  // To the same memory as `value`, which may be another frame's.
  void assign(int variable, const FrameValue& value) { define(variable) = value; }
  // Makes room for all variables; until then it has only the inputs.
  void grow() { values_.resize(linear_.variables.size()); }

  // Moves a value to another memory space, if it is not there.
  void move_to(int variable, const Device* device);

  void release(int variable) { values_[variable].block = {}; }
  // Lets go of the values that no instruction from `position` on reads.
  void release_before(int position);
  void release_all();

  bool has_elements = true;  // False while a run is only prepared.

  const Tensor& tensor(int variable) const override { return values_[variable].tensor; }
  int origin(int variable) const override { return values_[variable].origin; }
  bool follows_from_sizes(int variable) const override { return values_[variable].follows_from_sizes; }
  bool fetch(int variable) override;

 private:
  const LinearGraph& linear_;
  ExecutionContext& context_;
  std::vector<FrameValue> values_;
  std::vector<std::pair<int, int>> dying_;  // A heap of last uses and their variables, the earliest on top.
};

}  // namespace npurt
