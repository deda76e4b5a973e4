// Runs a program inside one session: finds a variant that suits the inputs, and follows the cuts.
#pragma once

#include <list>
#include <memory>
#include <span>
#include <vector>

#include "runtime/execute/instance.h"

namespace npurt {

class LoopRunner;

class Executor {
 public:
  Executor(const Program& program, ExecutionContext& bench);
  ~Executor();

  // Returns whether the outputs could be described, which needs a plan without a cut.
  bool prepare(std::span<const Tensor> inputs, OutputStore& outputs);
  void run(std::span<const Tensor> inputs, OutputStore& outputs);

 private:
  struct Entry;

  // Sets symbols_.
  Entry& select(std::span<const Tensor> inputs);

  const Program& program_;
  ExecutionContext& bench_;
  std::list<Entry> entries_;  // The last used first.
  Shape symbols_;
};

}  // namespace npurt
