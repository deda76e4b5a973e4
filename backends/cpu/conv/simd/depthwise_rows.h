// The usual two-dimensional depthwise kernels, straight from the image. Neighbouring pixels share most of
// their inputs, so a run of them loads each input once for all its taps.
#pragma once

#include <cstdint>

#include "backends/cpu/gemm/simd/panel_kernels.h"
#include "graph/ops/nn/window.h"

namespace npurt::cpu {

// For one block of 16 channels.
struct DepthwiseArgs {
  const Window* window;
  const float* image;
  int64_t height;
  int64_t width;
  const float* weights;
  const float* bias;  // May be null.
  int64_t first_row;  // Of the result.
  int64_t rows;
  int64_t columns;
  PanelOutput out;
  int64_t channels;  // A vector beyond them is given as zeros.
};

using DepthwiseFunction = void (*)(const DepthwiseArgs&);

// Null where there is none for this window on a result that is `columns` wide.
DepthwiseFunction depthwise_function(const Window& window, int64_t columns, Isa isa);

}  // namespace npurt::cpu
