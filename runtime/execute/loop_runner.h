// Runs a Loop, whose body is planned as a graph of its own. A value that an iteration only passes on stays
// where it is.
#pragma once

#include <vector>

#include "runtime/execute/executor.h"

namespace npurt {

class LoopRunner {
 public:
  LoopRunner(const Instruction& loop, const Planner& body, ExecutionContext& context, PlanCache& plans);

  // Its inputs and its outputs are variables of `outer`, in which it stands at `position`.
  void run(Frame& outer, int position);

 private:
  void set_counter(int64_t iteration);
  // A stack holds a scan output's items one after another, and has the dtype and the shape of one.
  void push(FrameValue& stack, const FrameValue& item, int64_t iteration) const;
  void start_empty(FrameValue& stack, const Port& port) const;

  const Instruction& loop_;
  const LinearGraph& linear_;
  size_t carried_;
  ExecutionContext& context_;
  Executor body_;
  FrameValue condition_;
  std::byte true_{1};
  FrameValue counter_;
  std::vector<FrameValue> stacks_;
};

}  // namespace npurt
