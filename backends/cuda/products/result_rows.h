// What becomes of a product's sums: see ResultRows.
#pragma once

#include "backends/cuda/products/linear.h"
#include "backends/simt/memory_access.h"

namespace npurt::cuda {

// 0 where there are none.
NPURT_SIMT float element_of(const Floats& floats, Long index) {
  if (floats.data == nullptr) return 0;
  return simt::as_float(simt::load_element(floats.type, floats.data + index * simt::bytes_of(floats.type)));
}

// Of the sums in the first and the second half of the columns.
NPURT_SIMT float gated(const ResultRows& result, float first, float second) {
  const float x = result.gate_half == 0 ? first : second;
  const float activated = result.gate == Gate::kSilu
                              ? simt::sigmoid(x) * x
                              : (result.gate == Gate::kGelu ? simt::gelu(x) : simt::gelu_tanh(x));
  return activated * (result.gate_half == 0 ? second : first);
}

// One element of the result. Making it starts the loads of its addends.
class ResultElement {
 public:
  NPURT_SIMT ResultElement(const ResultRows& result, Long row, int column, bool exists)
      : result_(result),
        index_(row * result.columns + column),
        addend_(exists ? element_of(result.addend, index_) : 0),
        bias_(exists ? element_of(result.bias, column) : 0) {}

  NPURT_SIMT float finish(float sum) const {
    sum = sum + addend_ + bias_;
    return result_.has_relu ? simt::maximum(sum, 0) : sum;
  }

  NPURT_SIMT char* place() const {
    return result_.target.data + index_ * simt::bytes_of(result_.target.type);
  }

 private:
  const ResultRows& result_;
  Long index_;
  float addend_;
  float bias_;
};

}  // namespace npurt::cuda
