// Direct convolution, from a blocked or plain image to a blocked one: a product whose rows are pixels and
// whose depth runs over channels and taps. Where Winograd pays, it goes first.
#include <algorithm>

#include "backends/cpu/conv/image_traits.h"
#include "backends/cpu/conv/padded_image.h"
#include "backends/cpu/conv/winograd.h"
#include "backends/cpu/gemm/gemm.h"
#include "backends/cpu/weight_analysis.h"
#include "backends/cpu/work_sharing.h"
#include "base/checked.h"
#include "fusion/layout/weight_layouts.h"

namespace npurt::cpu {
namespace {

class BoundConv : public BoundKernel {
 public:
  BoundConv(const PreparedStep& step, const BindContext& context, const Window& window, const Shape& input,
            const Shape& output)
      : x_(step.input(0, context)),
        w_(step.input(1, context)),
        bias_(step.input(2, context)),
        lanes_(step.is_blocked(0) ? kBlock : 1),
        planes_(input[0] * ceil_div(input[1], lanes_)),
        image_(window, spatial_sizes(input), spatial_sizes(output), lanes_) {
    const int64_t groups = step.node().attributes.integer("group");
    GemmShape shape = product_shape(input, output, groups);
    epilogue_.emplace(*step.schedule, context.symbols,
                      Epilogue::Geometry{shape.rows, ceil_div(shape.columns, kBlock), true},
                      !Gemm::splits_panels(shape));
    gemm_.emplace(std::move(shape), &*epilogue_, step.isa, context.threads);
    flops = gemm_->flops();
    scratch_bytes = gemm_->scratch_bytes();
    if (image_.needs_copy())
      workspace_bytes = byte_size(DType::kF32, checked_mul(planes_, image_.plane_floats()));
    if (step.is_blocked(0) && Winograd::may_apply(step.node()) && Winograd::pays(input, output)) {
      filters_.emplace(step, w_, step.isa, output[1], input[1]);
      winograd_.emplace(window, input, output, *epilogue_, step.isa, context.threads);
      scratch_bytes = std::max(scratch_bytes, winograd_->scratch_bytes());
      workspace_bytes = std::max(workspace_bytes, winograd_->workspace_bytes());
    }
  }

  void run(const RunContext& context) override {
    const float* x = x_.data(context.buffers);
    if (filters_) filters_->refresh(context.buffers);
    if (winograd_ && filters_->get().is_mostly_ordinary())
      return winograd_->run({x_, w_.data(context.buffers), bias_.data(context.buffers), filters_->get()},
                            context);
    auto* padded = reinterpret_cast<float*>(context.workspace);
    if (image_.needs_copy()) {
      share(context, planes_, Workload::mapped(planes_ * image_.plane_floats()),
            [&](int64_t plane, std::byte* /*scratch*/) {
              image_.copy_plane(x_.plane(context.buffers, plane), 0, padded + plane * image_.plane_floats());
            });
    }
    gemm_->run({.a = image_.needs_copy() ? padded : x,
                .b = w_.data(context.buffers),
                .bias = bias_.data(context.buffers)},
               context);
  }

 private:
  GemmShape product_shape(const Shape& input, const Shape& output, int64_t groups) const {
    GemmShape shape{.items = output[0],
                    .rows = element_count(spatial_sizes(output)),
                    .depth = input[1] / groups * image_.tap_count(),
                    .columns = output[1],
                    .groups = groups};
    const int64_t blocks = ceil_div(input[1], lanes_);
    shape.a_rows.push(input[0], image_.needs_copy() ? blocks * image_.plane_floats() : x_.strides[0]);
    image_.push_positions(shape.a_rows);

    // The table ends with the last channel, so the padding of a block is never read.
    Walk depths;
    depths.push(blocks, image_.plane_floats());
    depths.push(lanes_, 1);
    image_.push_taps(depths);
    shape.a_depths = depths.offsets(groups * shape.depth);
    shape.b_panel_stride = shape.depth * kBlock;
    return shape;
  }

  BoundInput x_;
  BoundInput w_;
  BoundInput bias_;
  int64_t lanes_;
  int64_t planes_;
  PaddedImage image_;
  std::optional<Epilogue> epilogue_;
  std::optional<Gemm> gemm_;
  std::optional<Winograd> winograd_;
  std::optional<WeightAnalysis<FilterAnalysis>> filters_;
};

Bound bind_conv(const PreparedStep& step, const BindContext& context) {
  return std::make_unique<BoundConv>(step, context, read_window(step.node().parameters, context.symbols),
                                     step.base_sizes(step.node().inputs[0], context),
                                     step.base_sizes(step.node().outputs[0], context));
}

// A plain image spreads a pixel's channels over as many cache lines, which is too slow beyond a few.
bool has_few_channels(const Graph& graph, const Node& node) {
  return is_image_op(graph, node) && graph.dims(node.inputs[0])[1].constant() <= 8;
}

bool never_analyzes_filters(const Node& node) { return !Winograd::may_apply(node); }

}  // namespace

extern constexpr TunedKernel kFewChannelConvKernel{
    .traits = on_blocks("conv", filter_layout, KernelTraits::Input::kEither),
    .takes = has_few_channels,
    .bind = bind_conv,
    .is_shareable = never_analyzes_filters};

extern constexpr TunedKernel kConvKernel{.traits = on_blocks("conv", filter_layout),
                                         .takes = is_image_op,
                                         .bind = bind_conv,
                                         .is_shareable = never_analyzes_filters};

}  // namespace npurt::cpu
