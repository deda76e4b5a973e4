// What the kernels on blocked images tell the planner alike.
#pragma once

#include "backends/cpu/kernels.h"

namespace npurt::cpu {

constexpr KernelTraits on_blocks(std::string_view name, WeightLayoutRule weight_layout = nullptr,
                                 KernelTraits::Input input = KernelTraits::Input::kBlocked) {
  return {.name = name,
          .strided_batch = true,
          .input = input,
          .blocked_output = true,
          .epilogue = true,
          .weight_layout = weight_layout};
}

// Whether a node is float32, and has fixed weights and numbers of channels, which blocks need.
bool is_image_op(const Graph& graph, const Node& node);

// A WeightLayoutRule. Float32 filters and their bias have a panel for every 16 output channels.
std::optional<WeightLayout> filter_layout(const Node& node, size_t input, DType dtype, int rank);

}  // namespace npurt::cpu
