// Transposed convolution, a band of output rows at a time. For each tap, a product adds a line of the input
// to the outputs that it reaches. Where lines are too short for that, one product first gives every input
// pixel's contribution through every tap, and the bands add those up. One with groups needs no product: a
// band weighs the input itself, once each of a group's inputs has been spread to the lanes of that group's
// outputs.
#include <algorithm>
#include <array>
#include <cstring>

#include "backends/cpu/conv/image_traits.h"
#include "backends/cpu/gemm/gemm.h"
#include "backends/cpu/work_sharing.h"
#include "base/aligned_buffer.h"
#include "base/checked.h"
#include "fusion/layout/weight_layouts.h"
#include "graph/ops/nn/window.h"

namespace npurt::cpu {
namespace {

constexpr int64_t kBandPixels = 384;
// Two register tiles.
constexpr int64_t kLeastLinePixels = 12;

void add_pixel(float* __restrict sum, const float* __restrict addend) {
  for (int64_t lane = 0; lane < kBlock; ++lane) sum[lane] += addend[lane];
}

// `addends` and `weights` are [depth][16].
void add_weighted(float* __restrict sum, const float* __restrict addends, const float* __restrict weights,
                  int64_t depth) {
  for (int64_t k = 0; k < depth * kBlock; k += kBlock) {
#pragma GCC unroll 16
    for (int64_t lane = 0; lane < kBlock; ++lane) sum[lane] += addends[k + lane] * weights[k + lane];
  }
}

class BoundConvTranspose : public BoundKernel {
 public:
  BoundConvTranspose(const PreparedStep& step, const BindContext& context, const Shape& input,
                     const Shape& output)
      : x_(step.input(0, context)),
        w_(step.input(1, context)),
        bias_(step.input(2, context)),
        window_(read_window(step.node().parameters, context.symbols)),
        sources_(spatial_sizes(input)),
        targets_(spatial_sizes(output)),
        source_strides_(dense_strides(sources_)),
        target_strides_(dense_strides(targets_)),
        tap_strides_(dense_strides(window_.kernel)),
        taps_(element_count(window_.kernel)),
        blocks_(ceil_div(output[1], kBlock)),
        planes_(output[0] * blocks_),
        channels_(output[1]),
        groups_(step.node().attributes.integer("group")),
        depth_(groups_ == 1 ? 1 : input[1] / groups_),
        products_(panel_kernels(step.isa)),
        lanes_(step.is_blocked(0) ? kBlock : 1),
        // A sequence's length decides nothing, so that padding it changes no bit.
        multiplies_lines_(groups_ == 1 && (sources_.size() == 1 || sources_.back() >= kLeastLinePixels)),
        plane_floats_(element_count(sources_) * kBlock),
        band_rows_(std::clamp<int64_t>(kBandPixels / target_strides_[0], 1, targets_[0])),
        epilogue_(*step.schedule, context.symbols, {element_count(targets_), blocks_, true}, false) {
    const int64_t contributions = element_count(Shape{planes_, taps_, depth_, plane_floats_});
    work_ = Workload::mapped(contributions);
    flops = 2 * contributions;
    scratch_bytes = weights_offset_ =
        round_up(epilogue_.scratch_bytes(band_rows_ * target_strides_[0], 1), kAlignment);
    if (groups_ != 1) {
      scratch_bytes += byte_size(DType::kF32, depth_ * kBlock);
      if (!is_depthwise()) workspace_bytes = byte_size(DType::kF32, contributions / taps_);
      return;
    }
    GemmShape shape = pointwise_shape(input, x_.strides[0], lanes_, taps_ * blocks_ * kBlock);
    if (multiplies_lines_) {
      flops = checked_mul(flops, input[1]);
      work_ = Workload::tiled(flops);
      line_offsets_ = shape.a_rows.offsets(std::min(sources_.back(), band_rows_ * target_strides_[0]));
      channel_offsets_ = std::move(shape.a_depths);
      return;
    }
    gemm_.emplace(std::move(shape), nullptr, step.isa, context.threads);
    flops = gemm_->flops();
    workspace_bytes = byte_size(DType::kF32, contributions);
    scratch_bytes = std::max(scratch_bytes, gemm_->scratch_bytes());
  }

  void run(const RunContext& context) override {
    auto* contributions = reinterpret_cast<float*>(context.workspace);
    if (gemm_)
      gemm_->run({.a = x_.data(context.buffers), .b = w_.data(context.buffers), .raw_output = contributions},
                 context);
    if (groups_ != 1 && !is_depthwise()) {
      share(context, planes_, work_, [&](int64_t plane, std::byte* /*scratch*/) {
        spread_inputs(context.buffers, plane, contributions + plane * depth_ * plane_floats_);
      });
    }
    const int64_t bands = ceil_div(targets_[0], band_rows_);
    share(context, planes_ * bands, work_, [&](int64_t task, std::byte* scratch) {
      // A band of the input serves all blocks while it is in the cache.
      const int64_t plane =
          multiplies_lines_ ? task / (blocks_ * bands) * blocks_ + task % blocks_ : task / bands;
      sum_band(contributions, plane, (multiplies_lines_ ? task / blocks_ : task) % bands * band_rows_,
               context.buffers, scratch);
    });
  }

 private:
  bool is_depthwise() const { return depth_ == 1 && channels_ == groups_; }

  // Padding repeats the last channel.
  int64_t channel(int64_t block, int64_t lane) const {
    return std::min(block * kBlock + lane, channels_ - 1);
  }

  // For each output of a block, the place of its group's k-th input.
  std::array<int64_t, kBlock> input_offsets(int64_t block, int64_t k) const {
    std::array<int64_t, kBlock> offsets;
    for (int64_t lane = 0; lane < kBlock; ++lane) {
      const int64_t input = channel(block, lane) / (channels_ / groups_) * depth_ + k;
      offsets[lane] = input / kBlock * plane_floats_ + input % kBlock;
    }
    return offsets;
  }

  // Into [pixel][depth][16].
  void spread_inputs(std::byte* const* buffers, int64_t plane, float* spread) const {
    const float* image = x_.data(buffers) + plane / blocks_ * x_.strides[0];
    for (int64_t k = 0; k < depth_; ++k) {
      const auto offsets = input_offsets(plane % blocks_, k);
      for (int64_t pixel = 0; pixel < plane_floats_; pixel += kBlock) {
        float* to = spread + pixel * depth_ + k * kBlock;
#pragma GCC unroll 16
        for (int64_t lane = 0; lane < kBlock; ++lane) to[lane] = image[pixel + offsets[lane]];
      }
    }
  }

  // A tap's [depth][16]. They are stored as [block of inputs][output of the group][tap][16].
  const float* tap_weights(std::byte* const* buffers, int64_t block, int64_t tap, std::byte* scratch) const {
    const float* stored = w_.data(buffers) + tap * kBlock;
    if (is_depthwise()) return stored + block * taps_ * kBlock;
    auto* weights = reinterpret_cast<float*>(scratch + weights_offset_);
    const int64_t width = channels_ / groups_;
    for (int64_t lane = 0; lane < kBlock; ++lane) {
      const int64_t output = channel(block, lane);
      const float* column = stored + output % width * taps_ * kBlock;
      for (int64_t k = 0, input = output / width * depth_; k < depth_; ++k, ++input)
        weights[k * kBlock + lane] = column[input / kBlock * width * taps_ * kBlock + input % kBlock];
    }
    return weights;
  }

  void sum_band(const float* contributions, int64_t plane, int64_t first_row, std::byte* const* buffers,
                std::byte* scratch) const {
    const int64_t rows = std::min(band_rows_, targets_[0] - first_row);
    const Epilogue::Region region{plane / blocks_, first_row * target_strides_[0], rows * target_strides_[0],
                                  plane % blocks_, 1};
    float* sums = epilogue_.output(region, buffers, scratch).target.data;
    std::array<float, kBlock> bias{};
    if (bias_.buffer != kNoValue)
      std::copy_n(bias_.data(buffers) + region.first_panel * kBlock, kBlock, bias.begin());
    for (int64_t pixel = 0; pixel < region.rows; ++pixel)
      std::memcpy(sums + pixel * kBlock, bias.data(), sizeof(bias));
    for (int64_t tap = 0; tap < taps_; ++tap) {
      const auto add_lines = [&](LineSum add) { visit_lines(0, tap, 0, first_row, rows, sums, add); };
      if (multiplies_lines_) {
        add_lines([&](int64_t source, int64_t count, float* to) {
          multiply_line(buffers, region, tap, source, count, to);
        });
        continue;
      }
      const int64_t panel = (region.item * taps_ + tap) * blocks_ + region.first_panel;
      const float* image = !gemm_ && is_depthwise()
                               ? x_.plane(buffers, plane)
                               : contributions + (gemm_ ? panel : plane * depth_) * plane_floats_;
      const float* weights = gemm_ ? nullptr : tap_weights(buffers, region.first_panel, tap, scratch);
      add_lines([&](int64_t source, int64_t count, float* to) {
        for (int64_t i = 0; i < count; ++i, to += window_.strides.back() * kBlock) {
          const float* from = image + (source + i) * depth_ * kBlock;
          gemm_ ? add_pixel(to, from) : add_weighted(to, from, weights, depth_);
        }
      });
    }
    epilogue_.finish(region, buffers, scratch);
  }

  void multiply_line(std::byte* const* buffers, const Epilogue::Region& region, int64_t tap, int64_t source,
                     int64_t count, float* sums) const {
    const int64_t depth = std::ssize(channel_offsets_);
    const int64_t stride = window_.strides.back() * kBlock;
    products_.product({.a = x_.data(buffers) + region.item * x_.strides[0] + source * lanes_,
                       .rows = line_offsets_.data(),
                       .row_count = count,
                       .depths = channel_offsets_.data(),
                       .depth = depth,
                       .b = w_.data(buffers) + (tap * blocks_ + region.first_panel) * depth * kBlock,
                       .panels = 1,
                       .start = {sums, stride, 0},
                       .out = {.target = {sums, stride, 0}},
                       .depths_in_runs = lanes_ == kBlock,
                       .ends_in_half_panel = channels_ - region.first_panel * kBlock <= kBlock / 2});
  }

  // Adds so many consecutive pixels of the input to sums that are a stride apart.
  using LineSum = FunctionRef<void(int64_t source, int64_t count, float* sums)>;

  // For the sources that `tap` sends to the targets [first, first + count) of one axis.
  void visit_lines(size_t axis, int64_t tap, int64_t source, int64_t first, int64_t count, float* sums,
                   LineSum add) const {
    const int64_t stride = window_.strides[axis];
    const int64_t shift = tap / tap_strides_[axis] % window_.kernel[axis] * window_.dilations[axis] -
                          window_.pads_begin[axis] - first;
    const int64_t end = std::min(sources_[axis], floor_div(count - 1 - shift, stride) + 1);
    for (int64_t i = std::max<int64_t>(0, -floor_div(shift, stride)); i < end; ++i) {
      float* to = sums + (i * stride + shift) * target_strides_[axis] * kBlock;
      if (axis + 1 == sources_.size()) return add(source + i, end - i, to);
      visit_lines(axis + 1, tap, source + i * source_strides_[axis], 0, targets_[axis + 1], to, add);
    }
  }

  BoundInput x_;
  BoundInput w_;
  BoundInput bias_;
  Window window_;
  Shape sources_;
  Shape targets_;
  Shape source_strides_;
  Shape target_strides_;
  Shape tap_strides_;
  int64_t taps_;
  int64_t blocks_;
  int64_t planes_;
  int64_t channels_;
  int64_t groups_;
  int64_t depth_;  // What a band sums for one tap: a group's inputs.
  PanelKernels products_;
  int64_t lanes_;  // Of a pixel of the input.
  bool multiplies_lines_;
  Shape line_offsets_;
  Shape channel_offsets_;
  int64_t plane_floats_;
  int64_t band_rows_;
  Epilogue epilogue_;
  std::optional<Gemm> gemm_;
  int64_t weights_offset_;  // In the scratch.
  Workload work_{};
};

Bound bind_conv_transpose(const PreparedStep& step, const BindContext& context) {
  return std::make_unique<BoundConvTranspose>(step, context, step.base_sizes(step.node().inputs[0], context),
                                              step.base_sizes(step.node().outputs[0], context));
}

bool has_one_group(const Graph& graph, const Node& node) {
  return is_image_op(graph, node) && node.attributes.integer("group") == 1;
}

bool takes_narrow_groups(const Graph& graph, const Node& node) {
  return is_image_op(graph, node) && has_narrow_groups(graph, node);
}

// Each tap has its own panels. With groups, the weights are as those of a depthwise Conv.
std::optional<WeightLayout> transposed_filter_layout(const Node& node, size_t input, DType dtype, int rank) {
  std::optional<WeightLayout> layout = filter_layout(node, input, dtype, rank);
  if (!layout || input != 1 || node.attributes.integer("group") != 1) return layout;
  return WeightLayout{axes_then(2, rank, {{1}, {0}, {1, kBlock}}), "HWO1IO0"};
}

}  // namespace

extern constexpr TunedKernel kConvTransposeKernel{
    .traits = on_blocks("conv_transpose", transposed_filter_layout, KernelTraits::Input::kEither),
    .takes = has_one_group,
    .bind = bind_conv_transpose};

extern constexpr TunedKernel kNarrowGroupConvTransposeKernel{
    .traits = on_blocks("conv_transpose", transposed_filter_layout),
    .takes = takes_narrow_groups,
    .bind = bind_conv_transpose};

}  // namespace npurt::cpu
