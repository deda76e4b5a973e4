// The image and the result of a sampling op, which may lie in memory in any order.
#pragma once

#include "backends/cuda/kernel_arguments.h"
#include "backends/cuda/sampling/channels.h"

namespace npurt::cuda {

// See fusion/placement/channel_order.h. With one factor, lower precision leaves the other inputs, which are
// coordinates, in float32.
constexpr KernelTraits on_either_order(std::string_view name, int factors) {
  return {.name = name, .strided_inputs = true, .epilogue = true, .channels_last = true, .factors = factors};
}

// `add` adds a kernel from x to y, whose axes are in the op's own order. Where the epilogue only stores, y is
// its target, with any strides and perhaps another float dtype than x.
void add_on_images(StepLaunches& step, FunctionRef<void(const Operand& x, const Operand& y)> add);

Channels channels_along(size_t axis, const Operand& x, const Operand& y);
// Of [N, C, image...] on both sides.
SampledImages describe_images(const Operand& x, const Operand& y);

// Another input than the image, which is copied unless it is dense and of `dtype`.
Place dense_input(StepLaunches& step, size_t input, DType dtype);

}  // namespace npurt::cuda
