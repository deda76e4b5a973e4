// Turns the tensors that a segment is first run on into the symbols that its plan will hold for.
#pragma once

#include <unordered_map>

#include "runtime/plans/planner.h"

namespace npurt {

// Whether it is an integer tensor that holds only ones.
bool is_all_ones(const Tensor& tensor);

class InputPatterns {
 public:
  // Without `has_symbols` all sizes are numbers: the oracle shares no reasoning with the devices that it
  // judges.
  InputPatterns(const LinearGraph& linear, PlanInputs& inputs, bool has_symbols)
      : linear_(linear), inputs_(inputs), has_symbols_(has_symbols) {}

  // Forgets its guards, and keeps its symbols, with each call of restart().
  ShapeEnv& env() { return env_; }
  void restart();

  // Made when it is first asked for.
  const InputPattern& of(int variable);
  // From now on the pattern has the variable's elements too. False where they cannot be fetched.
  bool add_elements(int variable);
  // Takes each mask that is summed for all ones, unless its elements say otherwise. Returns whether anything
  // changed.
  bool assume_ones();

  // Where the ops have turned out to need two symbols equal, one symbol serves for both, which lets later
  // passes prove more. Returns whether anything changed.
  bool merge_equal_symbols();

 private:
  Dim symbol_or_constant(const std::string& name, int64_t value);
  InputPattern make(int variable, bool with_elements);

  const LinearGraph& linear_;
  PlanInputs& inputs_;
  bool has_symbols_;
  ShapeEnv env_{ShapeEnv::Mode::kAssume};
  std::unordered_map<int, InputPattern> patterns_;
};

}  // namespace npurt
