#include "backends/cuda/sampling/deform_conv.h"

#include <optional>

#include "backends/cuda/sampling/images.h"

namespace npurt::cuda {
namespace {

void bind_deform_conv(StepLaunches& step) {
  const Node& node = step.node();
  const Window window = step.window();
  const Shape weights = step.input(1).sizes;
  const int64_t depths = checked_int(step, element_count(weights) / weights[0], "weights in a filter");
  step.flops = 2 * element_count(step.result_sizes()) * depths;
  const auto along = [&](size_t axis) {
    return DeformConvProblem::Axis{static_cast<int>(window.kernel[axis]), window.strides[axis],
                                   window.dilations[axis], window.pads_begin[axis]};
  };
  const auto floats = [&](size_t input) {
    return node.input(input) == kNoValue ? std::nullopt
                                         : std::optional(dense_input(step, input, DType::kF32));
  };
  add_on_images(step, [&](const Operand& x, const Operand& y) {
    const auto groups = static_cast<int>(node.attributes.integer("group"));
    const DeformConvProblem problem{
        .images = describe_images(x, y),
        .window = {along(0), along(1)},
        .groups = groups,
        .group_inputs = checked_int(step, x.sizes[1], "channels") / groups,
        .group_filters = checked_int(step, y.sizes[1], "filters") / groups,
        .offset_groups = static_cast<int>(node.attributes.integer("offset_group"))};
    add_launch(step, convolve_deformed, problem,
               {{&DeformConvProblem::x, x.place},
                {&DeformConvProblem::y, y.place},
                {&DeformConvProblem::weights, floats(1)},
                {&DeformConvProblem::bias, floats(2)},
                {&DeformConvProblem::offsets, floats(3)},
                {&DeformConvProblem::mask, floats(4)}});
  });
}

Refusal unless_plane(const Graph& graph, const Node& node) {
  return graph.dims(node.inputs[0]).size() != 4 ? "over other than two axes" : unless_floats(graph, node);
}

constexpr OpKernel kKernels[]{
    {"DeformConv", unless_plane, on_either_order("deform_conv", 1), bind_deform_conv}};

}  // namespace

OpKernels deform_conv_kernels() { return kKernels; }

}  // namespace npurt::cuda
