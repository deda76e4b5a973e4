// The precisions f16 and bf16 on the CPU: a model's micro-kernel for them, and its rounded weights, which all
// of its plans and sessions share.
#pragma once

#include <map>
#include <memory>
#include <mutex>

#include "backends/cpu/gemm/gemm.h"
#include "backends/cpu/gemm/half_weights.h"
#include "backends/cpu/kernels.h"

namespace npurt::cpu {

class HalfProducts {
 public:
  explicit HalfProducts(const MicroKernel& kernel) : kernel_(kernel) {}

  // Whether a direct convolution should be quicker than Winograd's in float32, which saves a little over
  // half of the time. Winograd's transforms would magnify the rounding too much to run in 16 bits.
  bool beats_winograd() const;

  // `source` lies in `constant`. The first call for it does the rounding.
  std::shared_ptr<const HalfWeights> weights(const std::shared_ptr<const StoredTensor>& constant,
                                             const HalfWeights::Source& source) const;

 private:
  struct Entry {
    std::weak_ptr<const StoredTensor> constant;
    std::shared_ptr<const HalfWeights> weights;
  };

  MicroKernel kernel_;
  mutable std::mutex mutex_;
  mutable std::map<HalfWeights::Source, Entry> entries_;
};

// For a step's Gemm. It is null, and the product stays in float32, unless the step has HalfProducts and b is
// one constant matrix in panels.
std::shared_ptr<const HalfWeights> half_weights(const PreparedStep& step, const BoundInput& b,
                                                const GemmShape& shape, int64_t taps = 1);

}  // namespace npurt::cpu
