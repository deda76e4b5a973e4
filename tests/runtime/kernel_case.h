// A small graph under construction, and the check that the cpu computes it as the reference does.
#pragma once

#include <random>
#include <string>
#include <vector>

#include "graph/builder.h"

namespace npurt {

class KernelCase {
 public:
  // Random, from -1 to 1. A size of -n is open, and is n in the check.
  ValueId input(const Shape& sizes, DType dtype = DType::kF32);
  ValueId input(const Tensor& tensor);
  ValueId weights(const Shape& sizes, double magnitude = 1, DType dtype = DType::kF32);
  ValueId ints(const Shape& numbers) { return builder.integers(numbers); }
  ValueId op(std::string_view name, std::vector<ValueId> operands, Attributes attributes = {}) {
    return builder.add(name, std::move(operands), std::move(attributes));
  }
  // A pointwise convolution, whose result is blocked.
  ValueId conv(ValueId x, int64_t channels);

  // Makes `outputs` the graph's. On each instruction set, checks the results, that the thread count changes
  // no bit of them, and that a second run allocates nothing. Returns the kernels that ran: "conv resize".
  std::string checked_kernels(const std::vector<ValueId>& outputs, double tolerance = 2e-5);

  Graph graph;
  ShapeEnv env{ShapeEnv::Mode::kProve};
  GraphBuilder builder{graph, env};
  std::vector<Tensor> inputs;

 private:
  Tensor random_tensor(const Shape& sizes, double magnitude, DType dtype);
  ValueId declare(const Shape& sizes, const Tensor& tensor);

  std::mt19937 random_{1};
};

}  // namespace npurt
