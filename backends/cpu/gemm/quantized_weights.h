// The weight of a QuantMatMul or QuantGather with its scales and zero points, as the kernels on it see it.
#pragma once

#include "backends/cpu/gemm/micro_kernels.h"
#include "backends/cpu/gemm/simd/weight_only_panels.h"
#include "backends/cpu/kernels.h"
#include "fusion/layout/quantized_layout.h"

namespace npurt::cpu {

class QuantizedWeights {
 public:
  // Whether its sizes are fixed, and it is blocks, or else its dtype has kernels and each column has its own
  // scales or all share one.
  static bool takes(const Graph& graph, const Node& node);

  QuantizedWeights(const PreparedStep& step, const BindContext& context);

  // For rows of this dtype.
  MicroKernel micro_kernel(DType rows, Isa isa) const;

  // A scale or a zero point: [panel][group][16], or a single number.
  struct Numbers {
    BoundInput input;
    DType dtype = DType::kF32;
    int64_t panel_bytes = 0;  // 0 for a single number.
    float absent = 0;         // What stands for it where it is left out.

    const std::byte* data(std::byte* const* buffers, int64_t panel) const;
    float at(std::byte* const* buffers, int64_t group, int64_t column) const;
  };

  const std::byte* values(std::byte* const* buffers, int64_t panel) const {
    return buffers[values_.buffer] + offset_bytes_ + panel * panel_bytes;
  }

  // For panel(); a multiple of the alignment.
  int64_t scratch_bytes() const;
  // Widens the panel's scales and zero points into `scratch`, which stays the same for a run of panels: what
  // they share is written only for the first.
  QuantizedPanel panel(std::byte* const* buffers, int64_t index, bool is_first, float level_offset,
                       std::byte* scratch) const;

  DType dtype;
  std::optional<BlockType> blocks;
  int64_t depth;
  int64_t columns;
  int64_t group;  // The depths that share a scale.
  int64_t panel_bytes;
  Numbers scales;
  Numbers zero_points;

 private:
  BoundInput values_;
  int64_t offset_bytes_;
  int64_t groups_;
  WidenNumbers widen_;
};

}  // namespace npurt::cpu
