// Runs a Loop node, whose body is a program of its own with tuned kernels.
#pragma once

#include <span>
#include <vector>

#include "runtime/execute/executor.h"

namespace npurt {

class LoopRunner {
 public:
  // The node's inputs and outputs are slots.
  LoopRunner(const Node& node, const Program& body, ExecutionContext& bench);

  // The outputs stay valid until the next call.
  void run(std::span<Tensor> slots);

 private:
  // One scan output: the body's results, one after another.
  struct Stack {
    Tensor item;  // Only its dtype and shape.
    AlignedBuffer bytes;
  };

  void push(Stack& stack, const Tensor& item, int64_t iteration) const;
  void start_empty(Stack& stack, const Port& port) const;

  const Node& node_;
  const Graph& graph_;
  size_t carried_;
  Executor body_;
  OutputStore results_;
  std::vector<Tensor> inputs_;
  std::vector<Stack> stacks_;
  int64_t iteration_ = 0;
  std::byte condition_{1};
};

}  // namespace npurt
