// A Resize node's axes, as its kernels see them.
#pragma once

#include "backends/cpu/kernels.h"
#include "graph/ops/nn/resize_map.h"

namespace npurt::cpu {

// Whether the axis stays as it is, for all sizes.
inline bool resize_keeps(const Graph& graph, const Node& node, size_t axis) {
  const auto& scales = node.parameters.as<ResizeScales>();
  return scales.numerators[axis] == scales.denominators[axis] &&
         graph.dims(node.inputs[0])[axis] == graph.dims(node.outputs[0])[axis];
}

inline bool resize_crops(const Node& node) {
  return read_resize_settings(node.attributes).transform == ResizeTransform::kTfCropAndResize;
}

inline ResizeAxis bound_resize_axis(const PreparedStep& step, const BindContext& context, size_t axis) {
  const Node& node = step.node();
  const auto& scales = node.parameters.as<ResizeScales>();
  return {step.base_sizes(node.inputs[0], context)[axis], step.base_sizes(node.outputs[0], context)[axis],
          scales.numerators[axis].evaluate(context.symbols),
          scales.denominators[axis].evaluate(context.symbols)};
}

// An axis that stays as it is has one tap, so that an infinity does not meet a neighbour's weight of 0.
inline ResizeMap map_axis(const ResizeSettings& settings, const ResizeAxis& axis) {
  constexpr ResizeSettings kCopy{ResizeMode::kNearest, ResizeTransform::kAsymmetric, ResizeRounding::kFloor};
  if (!axis.is_identity()) return map_resize_axis(settings, axis);
  return map_resize_axis(kCopy, {axis.input_size, axis.output_size, 1, 1});
}

}  // namespace npurt::cpu
