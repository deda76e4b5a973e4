#include "backends/cpu/conv/image_traits.h"

#include "fusion/layout/weight_layouts.h"

namespace npurt::cpu {

bool is_image_op(const Graph& graph, const Node& node) {
  const bool weights_fixed = node.inputs.size() < 2 || constant_shape(graph.dims(node.inputs[1]));
  return is_f32(graph, node) && weights_fixed && graph.dims(node.inputs[0])[1].is_constant() &&
         graph.dims(node.outputs[0])[1].is_constant();
}

std::optional<WeightLayout> filter_layout(const Node& /*node*/, size_t input, DType dtype, int rank) {
  if (dtype != DType::kF32) return std::nullopt;
  if (input == 2 && rank == 1) return WeightLayout{{{0}, {0, kBlock}}, "O1O0"};
  if (input == 1 && rank >= 3) return WeightLayout{axes_then(0, rank, {{0, kBlock}}), "O1IHWO0"};
  return std::nullopt;
}

}  // namespace npurt::cpu
