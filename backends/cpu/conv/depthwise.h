// A depthwise convolution for a kernel that runs it band by band.
#pragma once

#include <memory>

#include "backends/cpu/kernels.h"
#include "backends/cpu/work_sharing.h"

namespace npurt::cpu {

class WindowBands : public BoundKernel {
 public:
  // Computes rows of one plane of the result, with scratch_bytes.
  virtual void run_band(int64_t item, int64_t block, Range rows, std::byte* const* buffers,
                        std::byte* scratch) const = 0;
};

// For a step without a producer.
std::unique_ptr<WindowBands> bind_window_bands(const PreparedStep& step, const BindContext& context,
                                               int64_t most_rows);

}  // namespace npurt::cpu
