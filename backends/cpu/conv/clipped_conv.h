// Convolution of a blocked image where most taps lie in the padding, as with the wide dilations of DeepLab's
// head. It goes tap by tap, and a product covers only those pixels of a line for which the tap is in the
// image.
#pragma once

#include "backends/backend.h"
#include "backends/cpu/vm/epilogue.h"
#include "backends/cpu/work_sharing.h"
#include "graph/ops/nn/window.h"

namespace npurt::cpu {

class ClippedConv {
 public:
  // Its expected time over the direct form's, for one group; 1 where it would not gain. The sizes are plain.
  static double relative_cost(const Window& window, const Shape& input, const Shape& output);

  ClippedConv(Window window, Shape input, Shape output, const Epilogue& epilogue, Isa isa, int threads);

  int64_t scratch_bytes() const { return carve(nullptr).bytes; }

  void run(const BoundInput& image, const float* weights, const float* bias, const RunContext& context) const;

 private:
  struct Scratch {
    float* sums;  // [panel][pixel][16]
    float* weights;
    std::byte* epilogue;
    int64_t bytes;
  };

  Scratch carve(std::byte* scratch) const;
  void add_tap(const float* image, const float* weights, int64_t channels, int64_t tap, Range rows,
               float* sums, float* packed) const;

  const Epilogue& epilogue_;
  PanelKernels kernels_;
  Window window_;
  Shape input_;
  Shape output_;
  Cut bands_;  // Of the output's rows.
  Cut panels_;
  Shape pixel_offsets_;  // In a band's sums.
  Shape line_offsets_;   // In a line of the input.
  Shape channel_offsets_;
};

}  // namespace npurt::cpu
