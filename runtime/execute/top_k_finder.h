// Finds the greatest elements in each row of a tensor, on the model's device, so that little of it need come
// to the host.
#pragma once

#include "runtime/execute/executor.h"

namespace npurt {

class TopKFinder {
 public:
  // For tensors of floats with the dtype and the last size of `example`.
  TopKFinder(const Planner& model, ExecutionContext& context, const Tensor& example, int64_t k);

  bool suits(const Tensor& tensor, int64_t k) const {
    return tensor.dtype == rows_.dtype && tensor.shape.back() == rows_.shape[1] && k == k_;
  }
  // The tensor may be on either side. The results are on the host, with `k` for each row.
  void find(const Tensor& tensor, float* values, int64_t* indices);

 private:
  Tensor rows_;
  int64_t k_;
  Planner planner_;
  PlanCache plans_;
  Executor executor_;
  OutputStore outputs_;
};

}  // namespace npurt
