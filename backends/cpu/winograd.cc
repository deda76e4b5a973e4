#include "backends/cpu/winograd.h"

#include <algorithm>
#include <atomic>
#include <cstring>

#include "base/checked.h"
#include "fusion/weight_layouts.h"

namespace npurt::cpu {
namespace {

constexpr int64_t kIn = kWinogradInputSide;
constexpr int64_t kOut = kWinogradOutputSide;

// A band's sums for one panel stay in the second-level cache. Each band transforms the weights anew.
constexpr int64_t kBandTiles = 64;
// Blocks of channels whose kernels are transformed at a time.
constexpr int64_t kSliceBlocks = 4;

// In units of one 16-wide multiply-add.
constexpr double kWeightTransformCost = 110;
constexpr double kTileTransformCost = 260;
constexpr double kShortDepthPenalty = 1.15;

}  // namespace

bool Winograd::pays(const Window& window, const Shape& input, const Shape& output) {
  if (window.kernel != Shape{3, 3} || window.strides != Shape{1, 1} || window.dilations != Shape{1, 1})
    return false;
  const auto tiles = static_cast<double>(output[0] * ceil_div(output[2], kOut) * ceil_div(output[3], kOut));
  const auto blocks = static_cast<double>(ceil_div(input[1], kBlock));
  const auto panels = static_cast<double>(ceil_div(output[1], kBlock));
  const double products = static_cast<double>(input[1]) * panels;
  const double cost = products * (tiles * kWinogradPoints * kShortDepthPenalty +
                                  kWeightTransformCost * (1 + tiles / kBandTiles)) +
                      tiles * (blocks + panels) * kTileTransformCost;
  return cost < 0.9 * products * 9 * static_cast<double>(output[0] * output[2] * output[3]);
}

Winograd::Winograd(const Window& window, const Shape& input, const Shape& output, const Epilogue& epilogue,
                   Isa isa, int threads)
    : epilogue_(epilogue),
      products_(panel_kernels(isa)),
      transforms_(winograd_transforms(isa)),
      input_(input),
      output_(output),
      pad_top_(window.pads_begin[0]),
      pad_left_(window.pads_begin[1]),
      blocks_(ceil_div(input[1], kBlock)),
      panels_(ceil_div(output[1], kBlock)),
      tiles_down_(ceil_div(output[2], kOut)),
      tiles_across_(ceil_div(output[3], kOut)),
      slice_blocks_(ceil_div(blocks_, ceil_div(blocks_, kSliceBlocks))) {
  const int64_t rows = output[0] * tiles_down_;
  bands_ = ceil_div(rows, std::max<int64_t>(kBandTiles / tiles_across_, 1));
  band_tiles_ = ceil_div(rows, bands_) * tiles_across_;
  bands_at_once_ = std::min(bands_, threads == 1 ? 1 : ceil_div(int64_t{4} * threads, panels_));
  for (int64_t tile = 0; tile < band_tiles_; ++tile) tile_offsets_.push_back(tile * kBlock);
  for (int64_t channel = 0; channel < slice_blocks_ * kBlock; ++channel)
    channel_offsets_.push_back(channel / kBlock * band_tiles_ * kBlock + channel % kBlock);
}

// A band's points are [slice][point][block][tile][16], and its sums [point][tile][16]. A spare line between
// points keeps them in different cache sets.
int64_t Winograd::point_stride() const { return (band_tiles_ * slice_blocks_ | 1) * kBlock; }
int64_t Winograd::sum_stride() const { return (band_tiles_ | 1) * kBlock; }
int64_t Winograd::band_floats() const {
  return checked_mul(ceil_div(blocks_, slice_blocks_) * kWinogradPoints, point_stride());
}
int64_t Winograd::own_floats() const {
  return kWinogradPoints * sum_stride() + kIn * (slice_blocks_ * kBlock + 1) * kBlock;
}

int64_t Winograd::workspace_bytes() const { return byte_size(DType::kF32, bands_at_once_ * band_floats()); }
int64_t Winograd::scratch_bytes() const {
  return byte_size(DType::kF32, own_floats()) + epilogue_.scratch_bytes(kOut * output_[3], 1);
}

Winograd::Rows Winograd::band(int64_t index) const {
  const int64_t rows = output_[0] * tiles_down_;
  return {rows * index / bands_, rows * (index + 1) / bands_ - rows * index / bands_};
}

bool Winograd::run(const Operands& operands, const RunContext& context) const {
  auto* points = reinterpret_cast<float*>(context.workspace);
  std::atomic<bool> is_finite = true;
  for (int64_t first = 0; first < bands_ && is_finite; first += bands_at_once_) {
    const int64_t count = std::min(bands_at_once_, bands_ - first);
    context.parallel(count * blocks_, [&](int64_t task, std::byte* /*scratch*/) {
      transform_band(operands.image, context.buffers, band(first + task / blocks_), task % blocks_,
                     points + task / blocks_ * band_floats());
    });
    context.parallel(count * panels_, [&](int64_t task, std::byte* scratch) {
      const Rows rows = band(first + task / panels_);
      const int64_t panel = task % panels_;
      auto* sums = reinterpret_cast<float*>(scratch);
      multiply(points + task / panels_ * band_floats(), operands.weights + panel * input_[1] * 9 * kBlock,
               rows.count * tiles_across_, sums + kWinogradPoints * sum_stride(), sums);
      const float* bias = operands.bias == nullptr ? nullptr : operands.bias + panel * kBlock;
      if (!store_band(sums, bias, rows, panel, context.buffers, scratch + own_floats() * sizeof(float)))
        is_finite = false;
    });
  }
  return is_finite;
}

void Winograd::transform_band(const BoundInput& image, std::byte* const* buffers, Rows rows, int64_t block,
                              float* points) const {
  const int64_t height = input_[2];
  const int64_t width = input_[3];
  const int64_t stride = point_stride();
  points += block / slice_blocks_ * kWinogradPoints * stride + block % slice_blocks_ * band_tiles_ * kBlock;
  for (int64_t row = rows.first; row < rows.first + rows.count; ++row) {
    const float* plane = image.plane(buffers, row / tiles_down_ * blocks_ + block);
    const int64_t top = row % tiles_down_ * kOut - pad_top_;
    for (int64_t left = -pad_left_; left < tiles_across_ * kOut - pad_left_; left += kOut, points += kBlock) {
      if (top >= 0 && left >= 0 && top + kIn <= height && left + kIn <= width) {
        transforms_.input(plane + (top * width + left) * kBlock, width * kBlock, points, stride);
        continue;
      }
      alignas(64) float padded[kIn][kIn * kBlock] = {};
      const int64_t from = std::max<int64_t>(left, 0);
      const int64_t pixels = std::min(left + kIn, width) - from;
      for (int64_t y = std::max<int64_t>(top, 0); pixels > 0 && y < std::min(top + kIn, height); ++y) {
        std::memcpy(&padded[y - top][(from - left) * kBlock], plane + (y * width + from) * kBlock,
                    pixels * kBlock * sizeof(float));
      }
      transforms_.input(padded[0], kIn * kBlock, points, stride);
    }
  }
}

void Winograd::multiply(const float* points, const float* weights, int64_t tiles, float* kernel_points,
                        float* sums) const {
  const int64_t slice = slice_blocks_ * kBlock;
  const int64_t kernel_stride = (slice + 1) * kBlock;
  ProductArgs args{.rows = tile_offsets_.data(),
                   .row_count = tiles,
                   .depths = channel_offsets_.data(),
                   .b = kernel_points,
                   .b_panel_stride = kernel_stride,
                   .panels = kIn,
                   .a_panel_stride = point_stride(),
                   .depths_in_runs = true,
                   .rows_are_blocked = true};
  for (int64_t channel = 0; channel < input_[1]; channel += slice) {
    args.depth = std::min(slice, input_[1] - channel);
    const float* kernels = weights + channel * 9 * kBlock;
    for (int row = 0; row < kIn; ++row, points += kIn * point_stride()) {
      transforms_.weights(kernels, args.depth, row, kernel_points, kernel_stride);
      args.a = points;
      args.out.target = {sums + row * kIn * sum_stride(), kBlock, sum_stride()};
      args.start = {channel == 0 ? nullptr : args.out.target.data, kBlock, sum_stride()};
      // The next slice's kernels come from memory meanwhile, a share with each row.
      args.ahead_floats = args.depth * 9 * kBlock / kIn;
      args.ahead = kernels + (kIn + row) * args.ahead_floats;
      products_.product(args);
    }
  }
}

bool Winograd::store_band(const float* sums, const float* bias, Rows rows, int64_t panel,
                          std::byte* const* buffers, std::byte* scratch) const {
  const int64_t height = output_[2];
  const int64_t width = output_[3];
  bool is_finite = true;
  for (int64_t row = rows.first; row < rows.first + rows.count; ++row) {
    const int64_t top = row % tiles_down_ * kOut;
    const int64_t tall = std::min(kOut, height - top);
    const Epilogue::Region region{row / tiles_down_, top * width, tall * width, panel, 1};
    const PanelOutput out = epilogue_.output(region, buffers, scratch);
    for (int64_t left = 0; left < width; left += kOut, sums += kBlock) {
      is_finite &= transforms_.output(sums, sum_stride(), bias, out.at(left, 0), width, tall,
                                      std::min(kOut, width - left));
    }
    epilogue_.finish(region, buffers, scratch);
  }
  return is_finite;
}

}  // namespace npurt::cpu
