// Transposed convolution: one product gives every input pixel's contribution through every tap, and a second
// pass adds those up for a band of output rows at a time.
// One with groups needs no product: the second pass weighs the input itself, once each of a group's inputs
// has been spread to the lanes of that group's outputs.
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

constexpr int64_t kBandPixels = 512;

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
    gemm_.emplace(
        pointwise_shape(input, x_.strides[0], step.is_blocked(0) ? kBlock : 1, taps_ * blocks_ * kBlock),
        nullptr, step.isa, context.threads);
    flops = gemm_->flops();
    workspace_bytes = byte_size(DType::kF32, contributions);
    scratch_bytes = std::max(scratch_bytes, gemm_->scratch_bytes());
  }

  void run(const RunContext& context) override {
    auto* contributions = reinterpret_cast<float*>(context.workspace);
    if (gemm_)
      gemm_->run({.a = x_.data(context.buffers), .b = w_.data(context.buffers), .raw_output = contributions},
                 context);
    if (!gemm_ && !is_depthwise()) {
      share(context, planes_, work_, [&](int64_t plane, std::byte* /*scratch*/) {
        spread_inputs(context.buffers, plane, contributions + plane * depth_ * plane_floats_);
      });
    }
    const int64_t bands = ceil_div(targets_[0], band_rows_);
    share(context, planes_ * bands, work_, [&](int64_t task, std::byte* scratch) {
      sum_band(contributions, task / bands, task % bands * band_rows_, context.buffers, scratch);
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
    std::memset(sums, 0, region.rows * kBlock * sizeof(float));
    for (int64_t pixel = 0; bias_.buffer != kNoValue && pixel < region.rows; ++pixel) {
      add_pixel(sums + pixel * kBlock, bias_.data(buffers) + region.first_panel * kBlock);
    }
    for (int64_t tap = 0; tap < taps_; ++tap) {
      const int64_t panel = (region.item * taps_ + tap) * blocks_ + region.first_panel;
      const float* source = !gemm_ && is_depthwise()
                                ? x_.plane(buffers, plane)
                                : contributions + (gemm_ ? panel : plane * depth_) * plane_floats_;
      const float* weights = gemm_ ? nullptr : tap_weights(buffers, region.first_panel, tap, scratch);
      add_tap(0, tap, source, weights, first_row, rows, sums);
    }
    epilogue_.finish(region, buffers, scratch);
  }

  // Adds the sources that `tap` sends to the targets [first, first + count) of one axis.
  void add_tap(size_t axis, int64_t tap, const float* source, const float* weights, int64_t first,
               int64_t count, float* sums) const {
    const int64_t stride = window_.strides[axis];
    const int64_t shift = tap / tap_strides_[axis] % window_.kernel[axis] * window_.dilations[axis] -
                          window_.pads_begin[axis] - first;
    const int64_t end = std::min(sources_[axis], floor_div(count - 1 - shift, stride) + 1);
    for (int64_t i = std::max<int64_t>(0, -floor_div(shift, stride)); i < end; ++i) {
      const float* from = source + i * source_strides_[axis] * depth_ * kBlock;
      float* to = sums + (i * stride + shift) * target_strides_[axis] * kBlock;
      if (axis + 1 < sources_.size()) {
        add_tap(axis + 1, tap, from, weights, 0, targets_[axis + 1], to);
      } else if (weights == nullptr) {
        add_pixel(to, from);
      } else {
        add_weighted(to, from, weights, depth_);
      }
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
  int64_t depth_;  // What the second pass sums for one tap: a group's inputs.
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
