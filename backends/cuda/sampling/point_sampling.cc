// GridSample and RoiAlign.
#include "backends/cuda/sampling/point_sampling.h"

#include "backends/cuda/sampling/images.h"
#include "graph/ops/detection/roi_pooling.h"
#include "graph/ops/operand_checks.h"

namespace npurt::cuda {
namespace {

void bind_grid_sample(StepLaunches& step) {
  const Attributes& attributes = step.node().attributes;
  const Place grid = dense_input(step, 1, DType::kF32);
  add_on_images(step, [&](const Operand& x, const Operand& y) {
    const GridSampleProblem problem{.images = describe_images(x, y),
                                    .axis_count = static_cast<int>(x.sizes.size()) - 2,
                                    .taps = 1 << choose(attributes, "mode", {"nearest", "linear", "cubic"}),
                                    .padding = static_cast<GridSampleProblem::Padding>(choose(
                                        attributes, "padding_mode", {"zeros", "border", "reflection"})),
                                    .aligns_corners = attributes.integer("align_corners") != 0};
    add_launch(step, grid_sample, problem,
               {{&GridSampleProblem::x, x.place},
                {&GridSampleProblem::grid, grid},
                {&GridSampleProblem::y, y.place}});
  });
}

void bind_roi_align(StepLaunches& step) {
  const RoiAlignSettings settings(step.node().attributes);
  const Place regions = dense_input(step, 1, DType::kF32);
  const Place items = dense_input(step, 2, step.input(2).place.dtype);
  add_on_images(step, [&](const Operand& x, const Operand& y) {
    const RoiAlignProblem problem{
        .images = describe_images(x, y),
        .takes_maximum = settings.takes_maximum,
        .is_half_pixel = settings.is_half_pixel,
        .sampling_ratio = settings.sampling_ratio,
        .most_samples = RoiAlignSettings::kMaxSamples,
        .scale = settings.scale,
        .item_element = element_of(items.dtype),
        .fault = step.queue().fault(),
        .item_text = fault_text(step, "a region lies outside the batch"),
        .coordinate_text = fault_text(step, "a region has the coordinate NaN or infinity"),
        .samples_text = fault_text(
            step, fmt::format("a region needs over {} samples across a bin", RoiAlignSettings::kMaxSamples))};
    add_launch(step, roi_align, problem,
               {{&RoiAlignProblem::x, x.place},
                {&RoiAlignProblem::regions, regions},
                {&RoiAlignProblem::items, items},
                {&RoiAlignProblem::y, y.place}});
  });
}

Refusal unless_grid(const Graph& graph, const Node& node) {
  return graph.dims(node.inputs[0]).size() > kGridAxes + 2 ? "over more than three axes"
                                                           : unless_floats(graph, node);
}

Refusal unless_regions(const Graph& graph, const Node& node) {
  const DType items = graph.dtype(node.inputs[2]);
  return is_element(items) ? unless_float32(graph, node, {0, 1}) : fmt::format("by {}", dtype_name(items));
}

constexpr OpKernel kKernels[]{
    {"GridSample", unless_grid, on_either_order("grid_sample", 1), bind_grid_sample},
    {.op = "RoiAlign",
     .refusal = unless_regions,
     .traits = on_either_order("roi_align", 1),
     .bind = bind_roi_align,
     .names_node = true},
};

}  // namespace

OpKernels point_sampling_kernels() { return kKernels; }

}  // namespace npurt::cuda
