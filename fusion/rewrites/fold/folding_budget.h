// Bounds the memory of the constants that folding makes, which could otherwise double with every node.
#pragma once

#include <atomic>
#include <memory>

#include "graph/graph.h"

namespace npurt::rewrites {

// Copies share one budget.
class FoldingBudget {
 public:
  // Allows nothing.
  FoldingBudget() = default;
  // Allows four times the bytes of the model's constants, and 256 MiB more.
  explicit FoldingBudget(const Graph& model);

  bool allows(double bytes) const { return room_ && bytes <= static_cast<double>(*room_); }
  // The same elements, which count against the budget for as long as anything holds them.
  Tensor charged(Tensor tensor) const;

 private:
  std::shared_ptr<std::atomic<int64_t>> room_;
};

}  // namespace npurt::rewrites
