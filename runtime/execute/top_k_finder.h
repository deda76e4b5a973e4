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
    return tensor.dtype == rows_.dtype && tensor.rank() > 0 && tensor.shape.back() == rows_.shape[1] &&
           k == k_;
  }
  // The tensor may be on either side.
  void find(const Tensor& tensor);
  // A caller that has asked after one run is likely to ask after the next, so that run finds them before it
  // waits for the device. This does so where the tensor has the sizes of the last.
  void find_ahead(const Tensor& tensor) {
    if (suits(tensor, k_) && tensor.count() == rows_.count()) find(tensor);
  }

  // Of the last tensor, with `k` for each row.
  std::vector<float> values;
  std::vector<int64_t> indices;
  bool is_current = false;  // find() sets it.

 private:
  Tensor rows_;
  int64_t k_;
  Planner planner_;
  PlanCache plans_;
  Executor executor_;
  OutputStore outputs_;
};

}  // namespace npurt
