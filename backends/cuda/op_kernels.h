// The ops that the device runs by kernels of their own, and not as bytecode.
#pragma once

#include <span>
#include <string>

#include "backends/cuda/step_launches.h"

namespace npurt::cuda {

// The end of the sentence "it has no Conv ...", or nothing where it has.
using Refusal = std::string;

struct OpKernel {
  std::string_view op;
  Refusal (*refusal)(const Graph&, const Node&) = nullptr;
  KernelTraits traits;
  void (*bind)(StepLaunches&) = nullptr;  // Adds a step's launches.
  void (*warm_up)() = nullptr;            // Does ahead what the first would wait for. A GPU is current.
  bool names_node = false;                // In an error, so that steps cannot share it.
  bool (*is_for)(const Node&) = nullptr;  // Where several rows have the same op.
  // In the place of `bind`, where the node's parameters have open sizes.
  void (*bind_on_symbols)(StepLaunches&, std::span<const int64_t> symbols) = nullptr;
};

// Null where there is none.
const OpKernel* find_op_kernel(const Node& node);

// Each family's file ends with its rows.
using OpKernels = std::span<const OpKernel>;
OpKernels attention_kernels();
OpKernels check_kernels();
OpKernels cumulative_kernels();
OpKernels deform_conv_kernels();
OpKernels dft_kernels();
OpKernels expert_kernels();
OpKernels gather_kernels();
OpKernels integer_kernels();
OpKernels nms_kernels();
OpKernels nonzero_kernels();
OpKernels point_sampling_kernels();
OpKernels pool_index_kernels();
OpKernels product_kernels();
OpKernels recurrence_kernels();
OpKernels resample_kernels();
OpKernels row_move_kernels();
OpKernels topk_argmax_kernels();
OpKernels window_kernels();

Refusal unless_floats(const Graph& graph, const Node& node);

constexpr KernelTraits on_strides(std::string_view name, int factors) {
  return {.name = name, .strided_inputs = true, .epilogue = true, .factors = factors};
}

constexpr KernelTraits on_images(std::string_view name, int factors) {
  return {.name = name, .epilogue = true, .channels_last = true, .factors = factors};
}

}  // namespace npurt::cuda
