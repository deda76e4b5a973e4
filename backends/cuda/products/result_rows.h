// What becomes of a product's sums: see ResultRows.
#pragma once

#include "backends/cuda/products/linear.h"
#include "backends/simt/memory_access.h"

namespace npurt::cuda {

// An element as it is stored, so that nothing waits for its load until it is needed. 0 where there is none.
class StoredFloat {
 public:
  NPURT_SIMT StoredFloat(const Floats& floats, Long index, bool exists) {
    exists &= floats.data != nullptr;
    if (exists && floats.type == simt::Type::kWord)
      bits_ = reinterpret_cast<const simt::Word*>(floats.data)[index];
    if (exists && floats.type != simt::Type::kWord)
      bits_ = reinterpret_cast<const unsigned short*>(floats.data)[index];
  }

  NPURT_SIMT float as(simt::Type type) const {
    return type == simt::Type::kF16 ? simt::from_f16(bits_)
                                    : simt::as_float(type == simt::Type::kWord ? bits_ : bits_ << 16);
  }

 private:
  simt::Word bits_ = 0;
};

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
      : index_(row * result.columns + column),
        addend_(result.addend, index_, exists),
        bias_(result.bias, column, exists) {}

  NPURT_SIMT float finish(const ResultRows& result, float sum) const {
    sum = sum + addend_.as(result.addend.type) + bias_.as(result.bias.type);
    return result.has_relu ? simt::maximum(sum, 0) : sum;
  }

  NPURT_SIMT void store(const ResultRows& result, float sum) const {
    const Floats& target = result.target;
    if (target.type == simt::Type::kWord) {
      reinterpret_cast<float*>(target.data)[index_] = finish(result, sum);
    } else {
      reinterpret_cast<unsigned short*>(target.data)[index_] =
          simt::pack_pair(target.type, finish(result, sum), 0);
    }
  }

 private:
  Long index_;
  StoredFloat addend_;
  StoredFloat bias_;
};

}  // namespace npurt::cuda
