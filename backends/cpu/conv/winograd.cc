#include "backends/cpu/conv/winograd.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>

#include "backends/cpu/carver.h"
#include "backends/cpu/row_shares.h"
#include "base/checked.h"
#include "fusion/layout/weight_layouts.h"
#include "graph/ops/nn/window.h"

namespace npurt::cpu {
namespace {

constexpr int64_t kIn = kWinogradInputSide;
constexpr int64_t kOut = kWinogradOutputSide;

// A band's sums for one panel stay in the second-level cache. Each band transforms the weights anew.
constexpr int64_t kBandTiles = 64;
constexpr int64_t kLeastBandTiles = 18;
// A band of so few is short work, which one thread may as well do alone.
constexpr int64_t kMostOwnPanels = 4;
// Blocks of channels whose kernels are transformed at a time.
constexpr int64_t kSliceBlocks = 4;

// In units of one 16-wide multiply-add.
constexpr double kWeightTransformCost = 110;
constexpr double kTileTransformCost = 260;
constexpr double kShortDepthPenalty = 1.15;

// With fewer channels, most windows would be too faint. At stride 2 it takes twice as many to gain.
constexpr int64_t kLeastChannels = 12;

// Direct sums read copies of their windows, [pixel][block][tap][16], this many pixels and channels at a time.
constexpr int64_t kDirectPixels = 12;
constexpr int64_t kDirectChannels = 64;
constexpr int64_t kWindowFloats = 9 * kDirectChannels;

constexpr auto kWindowOffsets = [] {
  std::array<int64_t, kDirectPixels> offsets{};
  for (int64_t pixel = 0; pixel < kDirectPixels; ++pixel) offsets[pixel] = pixel * kWindowFloats;
  return offsets;
}();

// In the order of the weights, [channel][tap].
constexpr auto kTermOffsets = [] {
  std::array<int64_t, kWindowFloats> offsets{};
  for (int64_t k = 0; k < kWindowFloats; ++k)
    offsets[k] = (k / 9 / kBlock * 9 + k % 9) * kBlock + k / 9 % kBlock;
  return offsets;
}();

// Consecutive points whose products go to consecutive sums. The kernels' are transformed together.
struct PointRun {
  int64_t points;
  int64_t first_sum;
  bool starts_sums;
};

constexpr auto kPointRuns = [] {
  std::array<PointRun, kIn> runs{};
  for (int64_t row = 0; row < kIn; ++row) runs[row] = {kIn, row * kIn, true};
  return runs;
}();

constexpr auto kStridedPointRuns = [] {
  std::array<PointRun, 18> runs{};
  for (int64_t row = 0; row < 9; ++row) {
    const int64_t first_sum = (row < 5 ? row : row - 4) * kIn;
    runs[2 * row] = {5, first_sum, row < 5};
    runs[2 * row + 1] = {4, first_sum + 1, false};
  }
  return runs;
}();

int64_t frame_count(const Shape& sizes) { return sizes.size() == 5 ? sizes[2] : 1; }

// NCHW, where a video's frames count as items.
Shape as_frames(const Shape& sizes) {
  return {sizes[0] * frame_count(sizes), sizes[1], sizes[sizes.size() - 2], sizes.back()};
}

// Of rows of tiles. A task is a panel of a band, so bands are lower where threads would have too few. With
// few panels, it costs each thread less to transform all the weights than to fetch the others' points.
Cut cut_bands(int64_t rows, int64_t tiles_across, int64_t panels, int threads) {
  constexpr int64_t kOwnTilesPerPanel = 3;
  const int64_t most = std::max<int64_t>(kBandTiles / tiles_across, 1);
  if (threads == 1 || (panels <= kMostOwnPanels && rows >= threads &&
                       rows * tiles_across >= kOwnTilesPerPanel * panels * threads))
    return bands_for_all(rows, most, threads);
  const int64_t for_threads = ceil_div(rows, ceil_div(int64_t{2} * threads, panels));
  return Cut::at_most(rows, std::min(most, std::max(for_threads, ceil_div(kLeastBandTiles, tiles_across))));
}

// Copies `side` x `side` pixels of a plane, with zeros for those outside it.
void copy_square(const float* plane, const Shape& sizes, int64_t top, int64_t left, int64_t side,
                 float* square) {
  for (int64_t y = top; y < top + side; ++y) {
    for (int64_t x = left; x < left + side; ++x, square += kBlock) {
      if (y >= 0 && y < sizes[2] && x >= 0 && x < sizes[3]) {
        std::memcpy(square, plane + (y * sizes[3] + x) * kBlock, kBlock * sizeof(float));
      } else {
        std::memset(square, 0, kBlock * sizeof(float));
      }
    }
  }
}

}  // namespace

bool Winograd::may_apply(const Node& node) {
  const auto& window = node.parameters.as<WindowDims>();
  const bool is_video = window.kernel == Dims{1, 3, 3} && window.strides[0] == 1 &&
                        window.pads_begin[0] == 0 && window.pads_end[0] == 0;
  if (window.kernel != Dims{3, 3} && !is_video) return false;
  const Dims strides(window.strides.end() - 2, window.strides.end());
  return (strides == Dims{1, 1} || strides == Dims{2, 2}) &&
         window.dilations == Dims(window.kernel.size(), 1) && node.attributes.integer("group") == 1;
}

bool Winograd::pays(const Window& window, const Shape& input, const Shape& output) {
  if (input[1] < kLeastChannels * window.strides.back() || element_count(spatial_sizes(input)) == 0)
    return false;
  const Shape frame = as_frames(output);
  const auto tiles =
      static_cast<double>(frame_count(output) * ceil_div(frame[2], kOut) * ceil_div(frame[3], kOut));
  const auto blocks = static_cast<double>(ceil_div(input[1], kBlock));
  const auto panels = static_cast<double>(ceil_div(output[1], kBlock));
  const double products = static_cast<double>(input[1]) * panels;
  const int64_t side = winograd_input_side(window.strides.back());
  const double size = static_cast<double>(side * side) / kWinogradPoints;
  const double cost =
      products * size *
          (tiles * kWinogradPoints * kShortDepthPenalty + kWeightTransformCost * (1 + tiles / kBandTiles)) +
      tiles * (blocks * size + panels) * kTileTransformCost;
  // At stride 2 the direct form's rows are further apart, which slows it by about the margin.
  return cost <
         (side == kIn ? 0.9 : 1) * products * 9 * static_cast<double>(element_count(spatial_sizes(output)));
}

Winograd::Winograd(const Window& window, const Shape& input, const Shape& output, const Epilogue& epilogue,
                   Isa isa, int threads)
    : epilogue_(epilogue),
      products_(panel_kernels(isa)),
      transforms_(winograd_transforms(window.strides.back(), isa)),
      checks_(winograd_checks(isa)),
      input_(as_frames(input)),
      output_(as_frames(output)),
      frames_(frame_count(input)),
      stride_(window.strides.back()),
      side_(winograd_input_side(stride_)),
      pad_top_(window.pads_begin[window.pads_begin.size() - 2]),
      pad_left_(window.pads_begin.back()),
      blocks_(ceil_div(input[1], kBlock)),
      panels_(ceil_div(output[1], kBlock)),
      tiles_down_(ceil_div(output_[2], kOut)),
      tiles_across_(ceil_div(output_[3], kOut)),
      bands_(cut_bands(output_[0] * tiles_down_, tiles_across_, panels_, threads)),
      band_tiles_(bands_.longest() * tiles_across_),
      bands_are_tasks_(threads > 1 && bands_.blocks % threads == 0 && panels_ <= kMostOwnPanels),
      bands_at_once_(bands_are_tasks_ ? 0
                                      : std::min(bands_.blocks, ceil_div(balancing_tasks(threads), panels_))),
      slice_blocks_(Cut::at_most(blocks_, kSliceBlocks).longest()) {
  for (int64_t tile = 0; tile < band_tiles_; ++tile) tile_offsets_.push_back(tile * kBlock);
  for (int64_t channel = 0; channel < slice_blocks_ * kBlock; ++channel)
    channel_offsets_.push_back(channel / kBlock * band_tiles_ * kBlock + channel % kBlock);
}

// A band's points are [slice][point][block][tile][16], and its sums [point][tile][16]. A spare line between
// points keeps them in different cache sets.
int64_t Winograd::point_stride() const { return (band_tiles_ * slice_blocks_ | 1) * kBlock; }
int64_t Winograd::sum_stride() const { return (band_tiles_ | 1) * kBlock; }
int64_t Winograd::band_floats() const {
  return checked_mul(ceil_div(blocks_, slice_blocks_) * side_ * side_, point_stride());
}

// The bands' points, and then each of their tiles' faint windows.
int64_t Winograd::workspace_bytes() const {
  return byte_size(DType::kF32, bands_at_once_ * band_floats()) +
         byte_size(DType::kU16, bands_at_once_ * band_tiles_);
}

Winograd::Scratch Winograd::carve(std::byte* scratch) const {
  Carver carver(scratch);
  const int64_t pixels = band_tiles_ * kOut * kOut;
  return {carver.take<float>(bands_are_tasks_ ? band_floats() : 0),
          carver.take<uint16_t>(bands_are_tasks_ ? band_tiles_ : 0),
          carver.take<float>(kWinogradPoints * sum_stride()),
          carver.take<float>(kIn * (slice_blocks_ * kBlock + 1) * kBlock),
          carver.take<Pixel>(pixels),
          carver.take<float>(pixels * kBlock),
          carver.take<float>(kDirectPixels * kWindowFloats),
          carver.take<std::byte>(epilogue_.scratch_bytes(kOut * output_[3], 1)),
          carver.bytes()};
}

int64_t Winograd::scratch_bytes() const { return carve(nullptr).bytes; }

Winograd::Rows Winograd::band(int64_t index) const { return {bands_.first(index), bands_.size(index)}; }

const float* Winograd::plane_of(const BoundInput& image, std::byte* const* buffers, int64_t row,
                                int64_t block) const {
  const int64_t frame = row / tiles_down_;
  return image.data(buffers) + frame / frames_ * image.strides[0] + block * image.strides[1] +
         frame % frames_ * input_[2] * input_[3] * kBlock;
}

void Winograd::run(const Operands& operands, const RunContext& context) const {
  const int64_t band_parts = blocks_ + band_tiles_ / tiles_across_;
  // The transforms are shared as the products are, whose threads then find the points in their caches.
  const auto work_of = [&](int64_t bands) {
    return Workload::tiled(2 * bands * band_tiles_ * side_ * side_ * input_[1] * panels_ * kBlock);
  };
  if (bands_are_tasks_) {
    return share(context, bands_.blocks, work_of(bands_.blocks), [&](int64_t index, std::byte* memory) {
      const Scratch scratch = carve(memory);
      for (int64_t part = 0; part < band_parts; ++part)
        prepare(operands, context.buffers, band(index), part, scratch.points, scratch.faint);
      for (int64_t panel = 0; panel < panels_; ++panel)
        run_panel(operands, context.buffers, band(index), panel, scratch.points, scratch.faint, scratch);
    });
  }
  auto* points = reinterpret_cast<float*>(context.workspace);
  auto* faint = reinterpret_cast<uint16_t*>(points + bands_at_once_ * band_floats());
  for (int64_t first = 0; first < bands_.blocks; first += bands_at_once_) {
    const int64_t count = std::min(bands_at_once_, bands_.blocks - first);
    share(context, count * band_parts, work_of(count), [&](int64_t task, std::byte* /*scratch*/) {
      const int64_t index = task / band_parts;
      prepare(operands, context.buffers, band(first + index), task % band_parts,
              points + index * band_floats(), faint + index * band_tiles_);
    });
    share(context, count * panels_, work_of(count), [&](int64_t task, std::byte* scratch) {
      const int64_t index = task / panels_;
      run_panel(operands, context.buffers, band(first + index), task % panels_,
                points + index * band_floats(), faint + index * band_tiles_, carve(scratch));
    });
  }
}

// A band's blocks are transformed, and then its rows are checked while they are in the cache.
void Winograd::prepare(const Operands& operands, std::byte* const* buffers, Rows rows, int64_t part,
                       float* points, uint16_t* faint) const {
  if (const int64_t row = part - blocks_; row < 0) {
    transform_band(operands.image, buffers, rows, part, points);
  } else if (row < rows.count) {
    check_row(operands, buffers, rows.first + row, faint + row * tiles_across_);
  }
}

void Winograd::check_row(const Operands& operands, std::byte* const* buffers, int64_t row,
                         uint16_t* faint) const {
  checks_.find_faint_windows({.image = plane_of(operands.image, buffers, row, 0),
                              .block_stride = operands.image.strides[1],
                              .channels = input_[1],
                              .height = input_[2],
                              .width = input_[3],
                              .top = row % tiles_down_ * kOut * stride_ - pad_top_,
                              .left = -pad_left_,
                              .tiles = tiles_across_,
                              .stride = stride_},
                             operands.filters.channel_scales(), faint);
}

void Winograd::transform_band(const BoundInput& image, std::byte* const* buffers, Rows rows, int64_t block,
                              float* points) const {
  const int64_t height = input_[2];
  const int64_t width = input_[3];
  const int64_t stride = point_stride();
  const int64_t step = kOut * stride_;
  points += block / slice_blocks_ * side_ * side_ * stride + block % slice_blocks_ * band_tiles_ * kBlock;
  for (int64_t row = rows.first; row < rows.first + rows.count; ++row) {
    const float* plane = plane_of(image, buffers, row, block);
    const int64_t top = row % tiles_down_ * step - pad_top_;
    for (int64_t left = -pad_left_; left < tiles_across_ * step - pad_left_; left += step, points += kBlock) {
      if (top >= 0 && left >= 0 && top + side_ <= height && left + side_ <= width) {
        transforms_.input(plane + (top * width + left) * kBlock, width * kBlock, points, stride);
        continue;
      }
      alignas(kAlignment) float padded[winograd_input_side(2) * winograd_input_side(2) * kBlock];
      copy_square(plane, input_, top, left, side_, padded);
      transforms_.input(padded, side_ * kBlock, points, stride);
    }
  }
}

void Winograd::multiply(const float* points, const float* weights, int64_t tiles, bool is_half_panel,
                        float* kernel_points, float* sums) const {
  const int64_t slice = slice_blocks_ * kBlock;
  const int64_t kernel_stride = (slice + 1) * kBlock;
  ProductArgs args{.rows = tile_offsets_.data(),
                   .row_count = tiles,
                   .depths = channel_offsets_.data(),
                   .b = kernel_points,
                   .b_panel_stride = kernel_stride,
                   .a_panel_stride = point_stride(),
                   .depths_in_runs = true,
                   .rows_are_blocked = true,
                   .ends_in_half_panel = is_half_panel};
  const std::span<const PointRun> runs =
      stride_ == 1 ? std::span<const PointRun>(kPointRuns) : kStridedPointRuns;
  // At stride 2 nothing meets the points at infinity, which are the last row and column.
  for (int64_t point = 0; stride_ == 2 && point < kWinogradPoints; ++point) {
    if (point / kIn == kIn - 1 || point % kIn == kIn - 1)
      std::fill_n(sums + point * sum_stride(), tiles * kBlock, 0.0F);
  }
  for (int64_t channel = 0; channel < input_[1]; channel += slice) {
    args.depth = std::min(slice, input_[1] - channel);
    const float* kernels = weights + channel * 9 * kBlock;
    for (int run = 0; run < std::ssize(runs); points += args.panels * point_stride(), ++run) {
      transforms_.weights(kernels, args.depth, run, kernel_points, kernel_stride);
      args.a = points;
      args.panels = runs[run].points;
      args.out.target = {sums + runs[run].first_sum * sum_stride(), kBlock, sum_stride()};
      args.start = {channel == 0 && runs[run].starts_sums ? nullptr : args.out.target.data, kBlock,
                    sum_stride()};
      // The next slice's kernels come from memory meanwhile, a share with each run.
      args.ahead_floats = args.depth * 9 * kBlock / std::ssize(runs);
      args.ahead = kernels + (std::ssize(runs) + run) * args.ahead_floats;
      products_.product(args);
    }
  }
}

// Those that have a bit in `chosen`, or all where that is null.
std::span<const Winograd::Pixel> Winograd::list_pixels(Rows rows, const uint16_t* chosen,
                                                       Pixel* pixels) const {
  Pixel* end = pixels;
  for (int64_t row = rows.first, tile = 0; row < rows.first + rows.count; ++row) {
    const int64_t tall = output_[2] - row % tiles_down_ * kOut;
    for (int64_t left = 0; left < output_[3]; left += kOut, ++tile) {
      for (unsigned bits = chosen != nullptr ? chosen[tile] : 0xFFFF; bits != 0; bits &= bits - 1) {
        const int bit = std::countr_zero(bits);
        const Pixel pixel{row, bit / kOut, left + bit % kOut};
        if (pixel.y < tall && pixel.x < output_[3]) *end++ = pixel;
      }
    }
  }
  return {pixels, end};
}

void Winograd::sum_directly(const BoundInput& image, std::byte* const* buffers, const float* weights,
                            std::span<const Pixel> pixels, const Scratch& scratch) const {
  ProductArgs args{
      .a = scratch.windows, .rows = kWindowOffsets.data(), .depths = kTermOffsets.data(), .panels = 1};
  for (int64_t channel = 0; channel < input_[1]; channel += kDirectChannels) {
    const int64_t channels = std::min(kDirectChannels, input_[1] - channel);
    args.depth = channels * 9;
    args.b = weights + channel * 9 * kBlock;
    for (int64_t first = 0; first < std::ssize(pixels); first += kDirectPixels) {
      args.row_count = std::min(kDirectPixels, std::ssize(pixels) - first);
      for (int64_t i = 0; i < args.row_count; ++i) {
        const Pixel& pixel = pixels[first + i];
        const float* plane = plane_of(image, buffers, pixel.row, channel / kBlock);
        const int64_t top = (pixel.row % tiles_down_ * kOut + pixel.y) * stride_ - pad_top_;
        for (int64_t block = 0; block * kBlock < channels; ++block) {
          copy_square(plane + block * image.strides[1], input_, top, pixel.x * stride_ - pad_left_, 3,
                      scratch.windows + kWindowOffsets[i] + block * 9 * kBlock);
        }
      }
      args.out.target = {scratch.direct_sums + first * kBlock, kBlock, 0};
      args.start = {channel == 0 ? nullptr : args.out.target.data, kBlock, 0};
      products_.product(args);
    }
  }
}

void Winograd::run_panel(const Operands& operands, std::byte* const* buffers, Rows rows, int64_t panel,
                         const float* points, const uint16_t* faint, const Scratch& scratch) const {
  const float* weights = operands.weights + panel * input_[1] * 9 * kBlock;
  const float* bias = operands.bias == nullptr ? nullptr : operands.bias + panel * kBlock;
  const bool is_ordinary = operands.filters.is_ordinary(panel);
  if (is_ordinary)
    multiply(points, weights, rows.count * tiles_across_, output_[1] - panel * kBlock <= kBlock / 2,
             scratch.kernel_points, scratch.sums);
  std::span<const Pixel> direct;
  const auto sum_for = [&](Rows some, const uint16_t* chosen) {
    direct = list_pixels(some, chosen, scratch.pixels);
    sum_directly(operands.image, buffers, weights, direct, scratch);
  };
  sum_for(rows, is_ordinary ? faint : nullptr);

  const int64_t width = output_[3];
  const float* sums = scratch.sums;
  for (int64_t row = rows.first, next = 0; row < rows.first + rows.count; ++row) {
    const int64_t top = row % tiles_down_ * kOut;
    const int64_t tall = std::min(kOut, output_[2] - top);
    const int64_t frame = row / tiles_down_;
    const Epilogue::Region region{frame / frames_, (frame % frames_ * output_[2] + top) * width, tall * width,
                                  panel, 1};
    const PanelOutput out = epilogue_.output(region, buffers, scratch.epilogue);
    bool is_finite = true;
    for (int64_t left = 0; is_ordinary && left < width; left += kOut, sums += kBlock) {
      is_finite &= transforms_.output(sums, sum_stride(), bias, out.at(left, 0), width, tall,
                                      std::min(kOut, width - left));
    }
    // The transforms spread such values over a tile, and turn infinities into NaN.
    if (!is_finite) {
      sum_for({row, 1}, nullptr);
      next = 0;
    }
    for (; next < std::ssize(direct) && direct[next].row == row; ++next)
      transforms_.replace(scratch.direct_sums + next * kBlock, bias, out,
                          direct[next].y * width + direct[next].x);
    epilogue_.finish(region, buffers, scratch.epilogue);
    if (!is_finite) {
      const int64_t done = row + 1 - rows.first;
      sum_for({row + 1, rows.count - done}, faint + done * tiles_across_);
      next = 0;
    }
  }
}

}  // namespace npurt::cpu
