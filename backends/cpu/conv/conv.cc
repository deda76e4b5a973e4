// Direct convolution, from a blocked or plain image to a blocked one: a product whose rows are pixels and
// whose depth runs over channels and taps. Where Winograd pays, it goes first.
#include <algorithm>

#include "backends/cpu/conv/axis_winograd.h"
#include "backends/cpu/conv/clipped_conv.h"
#include "backends/cpu/conv/image_traits.h"
#include "backends/cpu/conv/padded_image.h"
#include "backends/cpu/conv/pixel_prologue.h"
#include "backends/cpu/conv/prologue.h"
#include "backends/cpu/conv/separable.h"
#include "backends/cpu/conv/sequence_bits.h"
#include "backends/cpu/conv/winograd.h"
#include "backends/cpu/gemm/gemm.h"
#include "backends/cpu/gemm/half_products.h"
#include "backends/cpu/row_shares.h"
#include "backends/cpu/weight_analysis.h"
#include "backends/cpu/work_sharing.h"
#include "base/checked.h"
#include "fusion/layout/weight_layouts.h"

namespace npurt::cpu {
namespace {

// A padded band of all planes stays in the second-level cache, beside the weights and the results.
constexpr int64_t kPaddedBandFloats = 40 << 10;
// A smaller band would fetch the weights too often.
constexpr int64_t kLeastBandPixels = 96;

class BoundConv : public BoundKernel {
 public:
  BoundConv(const PreparedStep& step, const BindContext& context, const Window& window, const Shape& input,
            const Shape& output)
      : x_(step.input(0, context)),
        w_(step.input(1, context)),
        bias_(step.input(2, context)),
        pixels_(step.producer && !step.is_blocked(0) ? std::optional(PixelPrologue(step, context))
                                                     : std::nullopt),
        lanes_(step.is_blocked(0) ? kBlock : (pixels_ ? pixels_->lanes() : 1)),
        items_(input[0]),
        planes_(ceil_div(input[1], lanes_)),
        panels_(ceil_div(output[1], kBlock)),
        row_pixels_(dense_strides(spatial_sizes(output))[0]),
        image_(window, spatial_sizes(input), spatial_sizes(output), lanes_,
               /*always_copies=*/pixels_.has_value()) {
    const int64_t groups = step.node().attributes.integer("group");
    if (image_.needs_copy()) choose_bands(output[2], input[1] / groups, context.threads);
    plane_floats_ = bands_ ? image_.rows_for(bands_->longest()) * image_.row_floats() : image_.plane_floats();
    GemmShape shape = product_shape(input, output, groups);
    if (step.producer && step.is_blocked(0)) prologue_.emplace(step, context);
    shape.computes_a = prologue_ && !image_.needs_copy();
    epilogue_.emplace(*step.schedule, context.symbols, Epilogue::Geometry{shape.rows, panels_, true},
                      !Gemm::splits_panels(shape));
    const bool may_winograd = step.is_blocked(0) && !prologue_ && element_count(input) > 0;
    const std::optional<JudgedSizes> judged = may_winograd ? judged_sizes(step, input, output) : std::nullopt;
    std::shared_ptr<const HalfWeights> half;
    if (step.half_products &&
        (step.half_products->beats_winograd() || !judged || !winograd_pays(step, window, *judged)))
      half = half_weights(step, w_, shape, image_.tap_count());
    gemm_.emplace(std::move(shape), &*epilogue_, step.isa, bands_ ? 1 : context.threads, half);
    micro_kernel = gemm_->micro_kernel();
    flops = gemm_->flops();
    scratch_bytes = gemm_->scratch_bytes();
    if (bands_) {
      scratch_bytes += byte_size(DType::kF32, planes_ * plane_floats_);
    } else if (image_.needs_copy()) {
      workspace_bytes = byte_size(DType::kF32, checked_mul(items_ * planes_, plane_floats_));
      shares_rows_ = shares_rows(items_, output[2], output[2] * row_pixels_, context.threads);
      copy_work_ = Workload::mapped(items_ * planes_ * plane_floats_);
      if (shares_rows_) copy_work_ = copy_work_.at_most(context.threads);
    }
    if (judged && !half) choose_winograd(step, context, window, input, output, *judged);
  }

  void run(const RunContext& context) override {
    std::byte* const* buffers = context.buffers;
    if (clipped_) return clipped_->run(x_, w_.data(buffers), bias_.data(buffers), context);
    if (filters_) filters_->refresh(buffers);
    if (filters_ && filters_->get().is_mostly_ordinary()) {
      const Winograd::Operands operands{x_, w_.data(buffers), bias_.data(buffers), filters_->get()};
      return winograd_ ? winograd_->run(operands, context) : axis_winograd_->run(operands, context);
    }
    Gemm::Operands operands{.b = w_.data(buffers), .bias = bias_.data(buffers)};
    if (bands_) return run_bands(operands, context);
    const auto apply_prologue = [&](const Epilogue::Region& region, int64_t first, int64_t depth,
                                    const Panels<float>& a) {
      for (int64_t i = 0, block = first / kBlock; i * kBlock < depth; ++i, ++block) {
        prologue_->apply(buffers, region.item, block,
                         prologue_->plane(buffers, region.item, block) + region.first_row * kBlock,
                         region.rows, a.at(0, i).data);
      }
    };
    const Gemm::ComputeA compute_a = apply_prologue;
    if (image_.needs_copy()) {
      operands.a = pad_planes(context);
    } else if (prologue_) {
      operands.compute_a = &compute_a;
    } else {
      operands.a = x_.data(buffers);
    }
    gemm_->run(operands, context);
  }

 private:
  static bool winograd_pays(const PreparedStep& step, const Window& window, const JudgedSizes& sizes) {
    return Winograd::may_apply(step.node()) && Winograd::pays(window, sizes.input, sizes.output);
  }

  void choose_winograd(const PreparedStep& step, const BindContext& context, const Window& window,
                       const Shape& input, const Shape& output, const JudgedSizes& judged) {
    const double clipped_cost = step.node().attributes.integer("group") == 1
                                    ? ClippedConv::relative_cost(window, judged.input, judged.output)
                                    : 1;
    if (winograd_pays(step, window, judged)) {
      winograd_.emplace(window, input, output, *epilogue_, step.isa, context.threads);
      scratch_bytes = std::max(scratch_bytes, winograd_->scratch_bytes());
      workspace_bytes = std::max(workspace_bytes, winograd_->workspace_bytes());
    } else if (const auto tiling = AxisWinograd::choose(step.node(), window, judged, clipped_cost)) {
      axis_winograd_.emplace(*tiling, window, input, output, *epilogue_, step.isa, context.threads);
      scratch_bytes = std::max(scratch_bytes, axis_winograd_->scratch_bytes());
    } else {
      if (clipped_cost == 1) return;
      clipped_.emplace(window, input, output, *epilogue_, step.isa, context.threads);
      scratch_bytes = clipped_->scratch_bytes();
      workspace_bytes = 0;
      return;
    }
    filters_.emplace(step, w_, step.isa, output[1], input[1], image_.tap_count());
  }

  // Each task pads the rows that it reads, where that repeats less than half of them and leaves enough tasks.
  void choose_bands(int64_t rows, int64_t channels, int threads) {
    const int64_t step = image_.first_row_for(1);
    const int64_t fitting =
        (kPaddedBandFloats / checked_mul(planes_, image_.row_floats()) - image_.rows_for(1)) / step + 1;
    const int64_t tallest = std::min(fitting, ceil_div(items_ * rows, balancing_tasks(threads)));
    const auto repeats_little = [&](int64_t height) { return image_.rows_for(height) < 2 * height * step; };
    if (tallest * row_pixels_ >= kLeastBandPixels && repeats_little(tallest)) {
      bands_ = bands_for_all(rows, tallest, items_ == 1 ? threads : 1);
    } else if (const int64_t own = ceil_div(rows, threads);
               threads > 1 && items_ == 1 && own <= fitting && rows >= threads && repeats_little(own) &&
               has_light_weights(channels * image_.tap_count(), panels_ * kBlock, rows * row_pixels_,
                                 threads)) {
      bands_ = Cut::into(rows, threads);
    }
  }

  void run_bands(const Gemm::Operands& shared, const RunContext& context) const {
    share(context, items_ * bands_->blocks, Workload::tiled(flops), [&](int64_t task, std::byte* scratch) {
      const int64_t item = task / bands_->blocks;
      const Range rows = bands_->range(task % bands_->blocks);
      const int64_t top = image_.first_row_for(rows.begin);
      auto* band = reinterpret_cast<float*>(scratch + gemm_->scratch_bytes());
      for (int64_t plane = 0; plane < planes_; ++plane)
        pad_rows(context.buffers, item, plane, {top, top + image_.rows_for(rows.size())},
                 band + plane * plane_floats_);
      Gemm::Operands operands = shared;
      operands.a = band - top * image_.row_floats();
      gemm_->run_strip(operands, {item, rows.begin * row_pixels_, rows.size() * row_pixels_, 0, panels_},
                       {.buffers = context.buffers, .scratch = scratch});
    });
  }

  const float* pad_planes(const RunContext& context) const {
    auto* padded = reinterpret_cast<float*>(context.workspace);
    share_planes(context, items_ * planes_, image_.rows(), shares_rows_, copy_work_,
                 [&](int64_t plane, Range rows) {
                   pad_rows(context.buffers, plane / planes_, plane % planes_, rows,
                            padded + plane * plane_floats_ + rows.begin * image_.row_floats());
                 });
    return padded;
  }

  // The zeros come after the prologue.
  void pad_rows(std::byte* const* buffers, int64_t item, int64_t plane, Range rows, float* padded) const {
    if (pixels_) return pixels_->pad_rows(buffers, image_, item, plane, rows, padded);
    if (!prologue_)
      return image_.copy_rows(x_.plane(buffers, item * planes_ + plane), rows.begin, rows.size(), 0, padded);
    const float* from = prologue_->plane(buffers, item, plane);
    image_.compute_rows(rows.begin, rows.size(), padded, [&](int64_t offset, int64_t floats, float* to) {
      prologue_->apply(buffers, item, plane, from + offset, floats / kBlock, to);
    });
  }

  GemmShape product_shape(const Shape& input, const Shape& output, int64_t groups) const {
    GemmShape shape{.items = output[0],
                    .rows = element_count(spatial_sizes(output)),
                    .depth = input[1] / groups * image_.tap_count(),
                    .columns = output[1],
                    .groups = groups};
    shape.a_rows.push(items_, bands_ ? 0 : (image_.needs_copy() ? planes_ * plane_floats_ : x_.strides[0]));
    image_.push_positions(shape.a_rows);

    // The table ends with the last channel, so the padding of a block is never read.
    Walk depths;
    depths.push(planes_, plane_floats_);
    const bool is_reversed = pixels_ && pixels_->reverses_lanes();
    depths.push(lanes_, is_reversed ? -1 : 1);
    image_.push_taps(depths);
    shape.a_depths = depths.offsets(groups * shape.depth);
    for (int64_t& offset : shape.a_depths) offset += is_reversed ? lanes_ - 1 : 0;
    shape.b_panel_stride = shape.depth * kBlock;
    return shape;
  }

  BoundInput x_;
  BoundInput w_;
  BoundInput bias_;
  std::optional<PixelPrologue> pixels_;
  int64_t lanes_;
  int64_t items_;
  int64_t planes_;  // Of an item's input.
  int64_t panels_;
  int64_t row_pixels_;
  PaddedImage image_;
  std::optional<Cut> bands_;  // Of the output's rows. Without them the whole image is padded first.
  int64_t plane_floats_;      // As the product reads them.
  bool shares_rows_ = false;  // In padding the whole image.
  Workload copy_work_{};
  std::optional<Epilogue> epilogue_;
  std::optional<Gemm> gemm_;
  std::optional<Prologue> prologue_;
  std::optional<ClippedConv> clipped_;
  std::optional<Winograd> winograd_;
  std::optional<AxisWinograd> axis_winograd_;
  std::optional<WeightAnalysis<FilterAnalysis>> filters_;
};

Bound bind_conv(const PreparedStep& step, const BindContext& context) {
  if (step.producer && step.producer->step.kind == Step::Kind::kTuned) return bind_separable(step, context);
  return std::make_unique<BoundConv>(step, context, read_window(step.node().parameters, context.symbols),
                                     step.base_sizes(step.node().inputs[0], context),
                                     step.base_sizes(step.node().outputs[0], context));
}

// A plain image spreads a pixel's channels over as many cache lines, which is too slow beyond a few.
bool has_few_channels(const Graph& graph, const Node& node) {
  return is_image_op(graph, node) && graph.dims(node.inputs[0])[1].constant() <= 8;
}

bool never_analyzes_filters(const Node& node) {
  return !Winograd::may_apply(node) && !AxisWinograd::may_apply(node);
}

// A prologue is free where the input is copied anyway, to be padded. A pointwise convolution copies each
// block of its product into the cache. Winograd's transforms read the image itself, and gain more. Pixels
// must be converted in any case, and are best converted in the cache.
bool fuses_prologue(const Plan& plan, const Step& first, const Step& second) {
  if (PixelPrologue::matches(plan, first, second) || is_separable_pair(plan, first, second)) return true;
  const Node& node = plan.graph.nodes[second.node];
  const auto& window = node.parameters.as<WindowDims>();
  const auto all_are = [](const Dims& dims, int64_t value) {
    return std::ranges::count(dims, value) == std::ssize(dims);
  };
  const bool has_one_tap = all_are(window.kernel, 1) && all_are(window.strides, 1) &&
                           all_are(window.pads_begin, 0) && node.attributes.integer("group") == 1;
  const bool is_padded =
      std::ranges::any_of(window.pads_begin, [](const Dim& pad) { return pad.is_constant() && pad != 0; });
  return (has_one_tap || (is_padded && never_analyzes_filters(node))) &&
         Prologue::matches(plan, first, second);
}

}  // namespace

extern constexpr TunedKernel kFewChannelConvKernel{
    .traits = on_blocks("conv", filter_layout, KernelTraits::Input::kEither),
    .takes = has_few_channels,
    .bind = bind_conv,
    .is_shareable = never_analyzes_filters,
    .can_fuse_producer = fuses_prologue};

extern constexpr TunedKernel kConvKernel{.traits = on_blocks("conv", filter_layout),
                                         .takes = is_image_op,
                                         .bind = bind_conv,
                                         .is_shareable = never_analyzes_filters,
                                         .can_fuse_producer = fuses_prologue};

}  // namespace npurt::cpu
