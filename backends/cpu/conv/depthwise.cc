// Depthwise convolution, convolution in narrow groups, and pooling, on blocked images. Each task finishes all
// taps of 16 channels over a band of rows, which it pads in its own scratch unless the kernel minds the
// borders itself.
#include "backends/cpu/conv/depthwise.h"

#include <algorithm>
#include <limits>

#include "backends/cpu/conv/fused_producer.h"
#include "backends/cpu/conv/image_traits.h"
#include "backends/cpu/conv/padded_image.h"
#include "backends/cpu/conv/simd/depthwise_rows.h"
#include "backends/cpu/conv/simd/narrow_filters.h"
#include "backends/cpu/row_shares.h"
#include "backends/cpu/vm/epilogue.h"
#include "backends/cpu/work_sharing.h"
#include "base/checked.h"
#include "fusion/layout/weight_layouts.h"

namespace npurt::cpu {
namespace {

// The padded band and its results should both stay near the first-level cache.
constexpr int64_t kBandFloats = int64_t{1} << 14;
// A producer computes the rows between two bands twice, so its bands fill much of the second-level cache.
constexpr int64_t kProducedBandFloats = 52 << 10;
// Threads share its rows where it repeats no more than one in so many.
constexpr int64_t kRowsPerRepeatedRow = 6;
// Each piece reads all its input's channels again, so those should stay in the second-level cache.
constexpr int64_t kMostRereadFloats = 80 << 10;

class BoundWindow : public WindowBands {
 public:
  BoundWindow(const PreparedStep& step, const BindContext& context, WindowOp op, const Window& window,
              const Shape& input, const Shape& output, int64_t most_rows = 0)
      : x_(step.input(0, context)),
        w_(step.input(1, context)),
        bias_(step.input(2, context)),
        kernels_(panel_kernels(step.isa)),
        sum_groups_(narrow_filter_kernels(step.isa).groups),
        window_(window),
        image_(window, spatial_sizes(input), spatial_sizes(output), kBlock),
        channels_(output[1]),
        blocks_(ceil_div(output[1], kBlock)),
        rows_(output[2]),
        row_pixels_(element_count(spatial_sizes(output)) / rows_),
        epilogue_(*step.schedule, context.symbols, {rows_ * row_pixels_, blocks_, true}),
        op_(op) {
    if (op_ == WindowOp::kScaledSum) {
      scales_ = average_scales(window, spatial_sizes(input), spatial_sizes(output),
                               step.node().attributes.integer("count_include_pad") != 0);
    }
    if (op_ == WindowOp::kWeightedSum) {
      const int64_t groups = step.node().attributes.integer("group");
      group_inputs_ = input[1] / groups;
      group_filters_ = output[1] / groups;
      if (group_filters_ == 1) depthwise_ = depthwise_function(window, row_pixels_, step.isa);
    }
    const int64_t overlap = image_.rows_for(1) - window.strides[0];
    const bool by_rows = shares_rows(output[0], rows_, rows_ * row_pixels_, context.threads) &&
                         (!step.producer || overlap * context.threads * kRowsPerRepeatedRow <= input[2]);
    // In pieces the threads need not meet between the two layers, nor pass the tensor between them.
    const bool is_even = by_rows || output[0] * blocks_ % context.threads == 0 ||
                         output[0] * blocks_ >= balancing_tasks(context.threads);
    if (step.producer) {
      const Shape read = step.producer->input(0, context).sizes;
      const int64_t read_floats = element_count(std::span(read).subspan(1)) / (by_rows ? context.threads : 1);
      producer_.emplace(*step.producer, context,
                        context.threads > 1 && is_even && read_floats <= kMostRereadFloats);
    }
    produces_bands_ = producer_ && producer_->is_piecewise();
    bands_outside_ = produces_bands_ || by_rows;
    if (producer_) workspace_bytes = producer_->workspace_bytes();
    // A band is at least as tall as what it shares with its neighbours.
    const int64_t tallest =
        std::max(std::min((produces_bands_ ? kProducedBandFloats : kBandFloats) /
                              (image_.row_floats() * window.strides[0]),
                          ceil_div(rows_, ceil_div(context.threads, output[0] * blocks_))),
                 image_.rows_for(1) / window.strides[0] + 1);
    bands_ = bands_for_all(rows_, tallest, by_rows ? context.threads : 1);
    band_rows_ = most_rows > 0 ? most_rows : bands_.longest();
    Walk walk;
    image_.push_positions(walk);
    pixels_ = walk.offsets(band_rows_ * row_pixels_);
    image_.push_taps(walk = {});
    taps_ = walk.offsets(image_.tap_count());

    flops = checked_mul(element_count(output), 2 * image_.tap_count() * group_inputs_) +
            (producer_ ? producer_->flops() : 0);
    units_ = output[0] * blocks_ * bands_.blocks;
    // The lanes of padding cost as much as the others, and each op of the epilogue about as much as a tap.
    work_ = Workload::streamed(std::max(flops, units_ * band_rows_ * row_pixels_ * kBlock * 2 *
                                                   (image_.tap_count() + std::ssize(step.schedule->ops))));
    band_bytes_ = image_.needs_copy() && depthwise_ == nullptr
                      ? byte_size(DType::kF32, image_.rows_for(band_rows_) * image_.row_floats())
                      : 0;
    own_bytes_ = band_bytes_ + epilogue_.scratch_bytes(band_rows_ * row_pixels_, 1);
    scratch_bytes =
        own_bytes_ +
        (producer_ ? producer_->scratch_bytes(std::min(image_.rows_for(band_rows_), input[2]) * input[3])
                   : 0);
  }

  void run(const RunContext& context) override {
    const float* images = producer_ && !produces_bands_ ? producer_->compute_whole(context) : nullptr;
    share(context, units_, work_, [&](int64_t unit, std::byte* scratch) {
      // Otherwise memory is read in order. A producer's input band serves all blocks while it is in the
      // cache.
      const int64_t block = (bands_outside_ ? unit : unit / bands_.blocks) % blocks_;
      const int64_t band = (bands_outside_ ? unit / blocks_ : unit) % bands_.blocks;
      run_band_of(images, unit / (blocks_ * bands_.blocks), block, bands_.range(band), context.buffers,
                  scratch);
    });
  }

  void run_band(int64_t item, int64_t block, Range rows, std::byte* const* buffers,
                std::byte* scratch) const override {
    run_band_of(nullptr, item, block, rows, buffers, scratch);
  }

 private:
  // `images` are a producer's whole result, or null.
  void run_band_of(const float* images, int64_t item, int64_t block, Range band, std::byte* const* buffers,
                   std::byte* scratch) const {
    const int64_t first_row = band.begin;
    const int64_t rows = band.size();
    const Epilogue::Region region{item, first_row * row_pixels_, rows * row_pixels_, block, 1};
    const PanelOutput out = epilogue_.output(region, buffers, scratch + band_bytes_);
    if (!producer_) images = x_.data(buffers);
    const int64_t first_input = block * kBlock / group_filters_ * group_inputs_;
    const float* image = produces_bands_
                             ? produce_band(item, block, band, buffers, scratch)
                             : images + region.item * x_.strides[0] + first_input / kBlock * x_.strides[1];
    const float* bias = bias_.buffer == kNoValue ? nullptr : bias_.data(buffers) + block * kBlock;
    const float* weights = nullptr;
    if (op_ == WindowOp::kScaledSum) weights = scales_.data() + region.first_row;
    if (op_ == WindowOp::kWeightedSum)
      weights = w_.data(buffers) + block * group_inputs_ * std::ssize(taps_) * kBlock;

    if (depthwise_ != nullptr) {
      depthwise_({&window_, image, x_.sizes[2], x_.sizes[3], weights, bias, first_row, rows, row_pixels_, out,
                  std::min(kBlock, channels_ - block * kBlock)});
    } else {
      const WindowArgs args{op_,
                            padded_band(image, first_row, rows, scratch),
                            pixels_.data(),
                            region.rows,
                            taps_.data(),
                            std::ssize(taps_),
                            weights,
                            bias,
                            out};
      group_filters_ == 1 ? kernels_.window(args)
                          : sum_groups_(args, {group_inputs_, group_filters_, first_input % kBlock});
    }
    epilogue_.finish(region, buffers, scratch + band_bytes_);
  }

  const float* produce_band(int64_t item, int64_t block, Range rows, std::byte* const* buffers,
                            std::byte* scratch) const {
    const int64_t top = image_.first_row_for(rows.begin) - window_.pads_begin[0];
    const int64_t first = std::clamp<int64_t>(top, 0, x_.sizes[2]);
    const int64_t end = std::clamp(top + image_.rows_for(rows.size()), first, x_.sizes[2]);
    return producer_->compute(item, block, first * x_.sizes[3], (end - first) * x_.sizes[3], buffers,
                              scratch + own_bytes_);
  }

  const float* padded_band(const float* image, int64_t first_row, int64_t rows, std::byte* scratch) const {
    if (!image_.needs_copy()) return image + image_.first_row_for(first_row) * image_.row_floats();
    auto* band = reinterpret_cast<float*>(scratch);
    const float fill = op_ == WindowOp::kMax ? -std::numeric_limits<float>::infinity() : 0;
    image_.copy_rows(image, image_.first_row_for(first_row), image_.rows_for(rows), fill, band);
    return band;
  }

  BoundInput x_;
  BoundInput w_;
  BoundInput bias_;
  PanelKernels kernels_;
  void (*sum_groups_)(const WindowArgs&, NarrowGroups);
  Window window_;
  PaddedImage image_;
  int64_t channels_;
  int64_t blocks_;
  int64_t rows_;
  int64_t row_pixels_;
  Epilogue epilogue_;
  WindowOp op_;
  int64_t group_inputs_ = 1;
  int64_t group_filters_ = 1;
  DepthwiseFunction depthwise_ = nullptr;
  std::vector<float> scales_;
  Shape pixels_;  // Of a band.
  Shape taps_;
  Cut bands_;           // Of an item's rows.
  bool bands_outside_;  // Consecutive units are the blocks of one band.
  int64_t band_rows_;
  int64_t band_bytes_;
  int64_t own_bytes_;  // Of the scratch; the rest is the producer's.
  std::optional<FusedProducer> producer_;
  bool produces_bands_;  // Otherwise a producer computes its whole result first.
  int64_t units_;        // Bands of all planes.
  Workload work_{};
};

template <WindowOp kOp>
Bound bind_window(const PreparedStep& step, const BindContext& context) {
  const Node& node = step.node();
  return std::make_unique<BoundWindow>(step, context, kOp, read_window(node.parameters, context.symbols),
                                       step.base_sizes(node.inputs[0], context),
                                       step.base_sizes(node.outputs[0], context));
}

bool is_depthwise(const Graph& graph, const Node& node) {
  const int64_t groups = node.attributes.integer("group");
  return is_image_op(graph, node) && groups > 1 && graph.dims(node.inputs[0])[1] == groups &&
         graph.dims(node.outputs[0])[1] == groups;
}

// Each block of filters is several groups, whose inputs lie in one block.
bool has_groups_within_blocks(const Graph& graph, const Node& node) {
  const int64_t groups = node.attributes.integer("group");
  if (!is_image_op(graph, node) || groups == 1) return false;
  const int64_t inputs = graph.dims(node.inputs[0])[1].constant() / groups;
  const int64_t filters = graph.dims(node.outputs[0])[1].constant() / groups;
  return (filters == 2 || filters == 4 || filters == 8) && filters % inputs == 0;
}

// A pointwise convolution that widens, before a two-dimensional depthwise one. A narrowing one would read
// its larger input again for each block of channels.
bool fuses_pointwise(const Plan& plan, const Step& first, const Step& second) {
  if (first.kernel != "conv") return false;
  const Node& pointwise = plan.graph.nodes[first.node];
  return is_pointwise(pointwise) && ProducerLink::is_whole(plan, first, second) &&
         plan.base_dims(pointwise.outputs[0])[1].constant() >=
             plan.base_dims(pointwise.inputs[0])[1].constant();
}

}  // namespace

std::unique_ptr<WindowBands> bind_window_bands(const PreparedStep& step, const BindContext& context,
                                               int64_t most_rows) {
  const Node& node = step.node();
  return std::make_unique<BoundWindow>(
      step, context, WindowOp::kWeightedSum, read_window(node.parameters, context.symbols),
      step.base_sizes(node.inputs[0], context), step.base_sizes(node.outputs[0], context), most_rows);
}

extern constexpr TunedKernel kDepthwiseKernel{.traits = on_blocks("depthwise", filter_layout),
                                              .takes = is_depthwise,
                                              .bind = bind_window<WindowOp::kWeightedSum>,
                                              .is_shareable = always_shareable,
                                              .can_fuse_producer = fuses_pointwise};

extern constexpr TunedKernel kNarrowGroupConvKernel{.traits = on_blocks("narrow_group_conv", filter_layout),
                                                    .takes = has_groups_within_blocks,
                                                    .bind = bind_window<WindowOp::kWeightedSum>,
                                                    .is_shareable = always_shareable};

extern constexpr TunedKernel kMaxPoolKernel{.traits = on_blocks("pool"),
                                            .takes = is_image_op,
                                            .bind = bind_window<WindowOp::kMax>,
                                            .is_shareable = always_shareable};

extern constexpr TunedKernel kAveragePoolKernel{.traits = on_blocks("pool"),
                                                .takes = is_image_op,
                                                .bind = bind_window<WindowOp::kScaledSum>,
                                                .is_shareable = always_shareable};

}  // namespace npurt::cpu
