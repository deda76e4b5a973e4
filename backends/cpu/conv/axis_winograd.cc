#include "backends/cpu/conv/axis_winograd.h"

#include <algorithm>
#include <cstring>

#include "backends/cpu/carver.h"
#include "backends/cpu/conv/store_sums.h"
#include "backends/cpu/walk.h"
#include "base/checked.h"
#include "fusion/layout/weight_layouts.h"

namespace npurt::cpu {
namespace {

// A slice of a band's points and its sums for a task's panels stay in the second-level cache together, and a
// pair of the kernels' points in the first.
constexpr int64_t kAxisBandTiles = 48;
constexpr int64_t kAxisTaskPanels = 8;
constexpr int64_t kSliceTerms = 8;

// In units of one 16-wide multiply-add. The first three are for each term.
constexpr double kAxisProductCost = 1.06 * kAxisPoints * kBlock;
constexpr double kAxisInputCost = 70;
constexpr double kAxisWeightCost = 500;
constexpr double kAxisSliceCost = 60;
constexpr double kAxisOutputCost = 60;

// So many pixels' windows are copied at a time for direct sums, as [pixel][tap][16].
constexpr int64_t kWindowsAtOnce = 12;

bool suits_axis(const WindowDims& window, size_t axis) {
  const Dim& taps = window.kernel[axis];
  return window.strides[axis] == 1 && taps.is_constant() && taps.constant() >= 3 &&
         taps.constant() + kAxisPoints <= kMostWinogradTaps &&
         (window.kernel.size() > 1 || is_centred(window, 0));
}

int64_t tile_outputs(int64_t chunk) { return kAxisPoints + 1 - chunk; }

// Each slice is summed from zero. After one large pixel every further addition rounds at its magnitude, so a
// slice is at most twice as deep as a pixel. That keeps the error at that of F(4x4, 3x3).
int64_t slice_terms(int64_t channels) { return std::min(kSliceTerms, 2 * ceil_div(channels, kBlock)); }

int64_t pixels_inside(const Shape& sizes, size_t axis) { return dense_strides(sizes)[axis]; }

double tiling_cost(AxisWinograd::Tiling tiling, const Window& window, int64_t channels, int64_t filters,
                   const Shape& positions) {
  const int64_t length = positions[tiling.axis];
  const int64_t dilation = std::min(window.dilations[tiling.axis], length);
  const int64_t stretch = tile_outputs(tiling.chunk) * dilation;
  const int64_t tiles = element_count(positions) / length *
                        (length / stretch * dilation + std::min(dilation, length % stretch));
  const int64_t taps = window.kernel[tiling.axis];
  const auto real = [](int64_t count) { return static_cast<double>(count); };
  const double terms =
      real(ceil_div(channels, kBlock) * (element_count(window.kernel) / taps) * ceil_div(taps, tiling.chunk));
  const int64_t panels = ceil_div(filters, kBlock);
  return real(panels) *
             (real(tiles) * (terms * (kAxisProductCost + kAxisSliceCost / real(slice_terms(channels))) +
                             kAxisOutputCost) +
              real(ceil_div(tiles, kAxisBandTiles)) * terms * kAxisWeightCost) +
         real(ceil_div(panels, kAxisTaskPanels)) * real(tiles) * terms * kAxisInputCost;
}

}  // namespace

bool AxisWinograd::may_apply(const Node& node) {
  const auto& window = node.parameters.as<WindowDims>();
  for (size_t axis = 0; axis < window.kernel.size(); ++axis) {
    if (suits_axis(window, axis)) return node.attributes.integer("group") == 1;
  }
  return false;
}

std::optional<AxisWinograd::Tiling> AxisWinograd::choose(const Node& node, const Window& window,
                                                         const JudgedSizes& sizes, double rival) {
  const auto& [input, output, is_open_sequence] = sizes;
  const int64_t taps = element_count(window.kernel);
  // With fewer channels, most windows would be too faint.
  if (!may_apply(node) || taps > kMostWinogradTaps || input[1] < kBlock || element_count(input) == 0)
    return std::nullopt;
  // Three adjacent taps gain least, and streaming models run them on a few positions, where this would lose.
  if (is_open_sequence && taps == 3 && std::ranges::max(window.dilations) == 1) return std::nullopt;
  const Shape positions = spatial_sizes(output);
  std::optional<Tiling> best;
  double least = std::min(0.85, rival) * static_cast<double>(element_count(positions)) *
                 static_cast<double>(input[1] * taps * ceil_div(output[1], kBlock / 2)) / 2;
  for (size_t axis = 0; axis < positions.size(); ++axis) {
    for (int64_t chunk = 3; chunk <= 5 && suits_axis(node.parameters.as<WindowDims>(), axis); ++chunk) {
      const double cost = tiling_cost({axis, chunk}, window, input[1], output[1], positions);
      if (cost >= least) continue;
      least = cost;
      best = {axis, chunk};
    }
  }
  return best;
}

AxisWinograd::AxisWinograd(Tiling tiling, Window window, const Shape& input, const Shape& output,
                           const Epilogue& epilogue, Isa isa, int threads)
    : epilogue_(epilogue),
      products_(panel_kernels(isa)),
      transforms_(axis_transforms(tiling.chunk, isa)),
      checks_(winograd_checks(isa)),
      axis_(tiling.axis),
      window_(std::move(window)),
      image_(spatial_sizes(input)),
      positions_(spatial_sizes(output)),
      image_strides_(dense_strides(image_)),
      tap_strides_(dense_strides(window_.kernel)),
      items_(input[0]),
      channels_(input[1]),
      filters_(output[1]),
      taps_(element_count(window_.kernel)),
      outputs_(tile_outputs(tiling.chunk)),
      slab_pixels_(positions_[axis_] * pixels_inside(positions_, axis_)),
      stretch_tiles_(std::min(window_.dilations[axis_], positions_[axis_]) *
                     pixels_inside(positions_, axis_)),
      slab_stretches_(ceil_div(slab_pixels_, outputs_ * stretch_tiles_)),
      stretches_(Cut::at_most(element_count(positions_) / slab_pixels_ * slab_stretches_,
                              std::max<int64_t>(kAxisBandTiles / stretch_tiles_, 1))),
      pieces_(Cut::at_most(stretch_tiles_, kAxisBandTiles)),
      band_tiles_(stretches_.longest() * pieces_.longest()),
      panels_(Cut::at_most(ceil_div(filters_, kBlock), kAxisTaskPanels)) {
  // Each range of panels transforms the input anew, so they are cut only as far as the threads need.
  const int64_t bands = items_ * stretches_.blocks * pieces_.blocks;
  while (panels_.blocks < panels_.units && bands * panels_.blocks < 2 * balancing_tasks(threads) &&
         bands * panels_.blocks % threads != 0)
    ++panels_.blocks;

  Walk offsets;
  Walk first_taps;
  for (size_t axis = 0; axis < image_.size(); ++axis) {
    image_strides_[axis] *= kBlock;
    if (axis == axis_) continue;
    offsets.push(window_.kernel[axis], window_.dilations[axis] * image_strides_[axis]);
    first_taps.push(window_.kernel[axis], tap_strides_[axis]);
  }
  const int64_t length = window_.kernel[axis_];
  line_offsets_ = offsets.offsets(taps_ / length);
  line_taps_ = first_taps.offsets(taps_ / length);
  for (int64_t channel = 0; channel < channels_; channel += kBlock) {
    for (int64_t line = 0; line < std::ssize(line_taps_); ++line) {
      for (int64_t tap = 0; tap < length; tap += tiling.chunk) {
        terms_.push_back(
            {.block = channel / kBlock,
             .line = line,
             .first_tap = tap,
             .taps = std::min(tiling.chunk, length - tap),
             .channels = std::min(kBlock, channels_ - channel),
             .weights = (channel * taps_ + line_taps_[line] + tap * tap_strides_[axis_]) * kBlock});
      }
    }
  }
  slices_ = Cut::at_most(std::ssize(terms_), slice_terms(channels_));
  for (int64_t tile = 0; tile < band_tiles_; ++tile) tile_offsets_.push_back(tile * kBlock);
  for (int64_t k = 0; k < slices_.longest() * kBlock; ++k)
    depth_offsets_.push_back(k / kBlock * band_tiles_ * kBlock + k % kBlock);
  for (int64_t pixel = 0; pixel < kWindowsAtOnce; ++pixel) window_offsets_.push_back(pixel * taps_ * kBlock);
  for (int64_t k = 0; k < taps_ * kBlock; ++k) window_depths_.push_back(k % taps_ * kBlock + k / taps_);
}

// A slice's points are [point][term][tile][16], and a panel's sums [point][tile][16]. A spare line between
// points keeps them in different cache sets.
int64_t AxisWinograd::point_stride() const { return (slices_.longest() * band_tiles_ | 1) * kBlock; }
int64_t AxisWinograd::sum_stride() const { return (band_tiles_ | 1) * kBlock; }

AxisWinograd::Scratch AxisWinograd::carve(std::byte* scratch) const {
  Carver carver(scratch);
  const int64_t pixels = band_tiles_ * outputs_;
  return {carver.take<AxisTile>(band_tiles_),
          carver.take<uint8_t>(band_tiles_),
          carver.take<uint8_t>(band_tiles_),
          carver.take<int64_t>(pixels),
          carver.take<int64_t>(pixels),
          carver.take<float>(kAxisPoints * point_stride()),
          carver.take<float>(2 * (slices_.longest() * kBlock + 1) * kBlock),
          carver.take<float>(panels_.longest() * kAxisPoints * sum_stride()),
          carver.take<float>(kWindowsAtOnce * taps_ * kBlock),
          carver.take<float>(kWindowsAtOnce * kBlock),
          carver.take<std::byte>(epilogue_.scratch_bytes(pixels, 1)),
          carver.bytes()};
}

// The one whose first output is this pixel of an item.
AxisTile AxisWinograd::tile_at(int64_t pixel) const {
  AxisTile tile{.offset = 0, .steps = 0, .lines = 1};
  int64_t lines = 1;  // On the axes inside the current one.
  for (size_t axis = image_.size(); axis-- > 0;) {
    const int64_t position = axis == 0 ? pixel : pixel % positions_[axis];
    if (axis != 0) pixel /= positions_[axis];
    const int64_t first = position * window_.strides[axis] - window_.pads_begin[axis];
    tile.offset += first * image_strides_[axis];
    const int64_t count = window_.kernel[axis] + (axis == axis_ ? outputs_ - 1 : 0);
    uint64_t inside = 0;
    for (int64_t i = 0, place = first; i < count; ++i, place += window_.dilations[axis]) {
      if (place >= 0 && place < image_[axis])
        inside |= axis == axis_ ? uint64_t{1} << i : tile.lines << i * lines;
    }
    (axis == axis_ ? tile.steps : tile.lines) = inside;
    if (axis != axis_) lines *= count;
  }
  return tile;
}

// Fills the scratch's tiles and places.
AxisWinograd::Band AxisWinograd::list_band(int64_t index, const Scratch& scratch) const {
  const Range piece = pieces_.range(index % pieces_.blocks);
  const Range stretches = stretches_.range(index / pieces_.blocks % stretches_.blocks);
  Band band{.item = index / pieces_.blocks / stretches_.blocks};
  const int64_t stride = sum_stride();
  for (int64_t stretch = stretches.begin; stretch < stretches.end; ++stretch) {
    const int64_t slab = stretch / slab_stretches_ * slab_pixels_;
    const int64_t first = slab + stretch % slab_stretches_ * outputs_ * stretch_tiles_ + piece.begin;
    const int64_t first_tile = band.tiles;
    for (int64_t output = 0; output < outputs_; ++output) {
      const int64_t begin = first + output * stretch_tiles_;
      const int64_t count = std::min(piece.size(), slab + slab_pixels_ - begin);
      if (count <= 0) break;
      for (int64_t i = 0; i < count; ++i) {
        if (output == 0) scratch.tiles[band.tiles++] = tile_at(begin + i);
        scratch.places[band.pixels++] = output * stride + (first_tile + i) * kBlock;
      }
      if (band.run_count == 0 || band.runs[band.run_count - 1].end != begin)
        band.runs[band.run_count++].begin = begin;
      band.runs[band.run_count - 1].end = begin + count;
    }
  }
  return band;
}

void AxisWinograd::run(const Winograd::Operands& operands, const RunContext& context) const {
  const int64_t bands = items_ * stretches_.blocks * pieces_.blocks;
  const Workload work =
      Workload::tiled(2 * bands * band_tiles_ * kAxisPoints * std::ssize(terms_) * kBlock * filters_);
  share(context, bands * panels_.blocks, work, [&](int64_t task, std::byte* memory) {
    const Scratch scratch = carve(memory);
    const Band band = list_band(task / panels_.blocks, scratch);
    if (band.tiles == 0) return;
    const AxisImage image{
        .data = operands.image.data(context.buffers) + band.item * operands.image.strides[0],
        .block_stride = operands.image.strides[1],
        .step_stride = window_.dilations[axis_] * image_strides_[axis_],
        .channels = channels_,
        .line_offsets = line_offsets_.data()};
    const Range panels = panels_.range(task % panels_.blocks);
    multiply(image, operands, band, panels, scratch);
    for (int64_t tile = 0; tile < band.tiles; ++tile) {
      scratch.faint[tile] = checks_.find_faint_outputs(image, scratch.tiles[tile], window_.kernel[axis_],
                                                       outputs_, operands.filters.channel_scales());
    }
    for (int64_t i = 0; i < panels.size(); ++i) {
      finish_panel(image, operands, band, panels.begin + i, scratch.sums + i * kAxisPoints * sum_stride(),
                   context.buffers, scratch);
    }
  });
}

void AxisWinograd::multiply(const AxisImage& image, const Winograd::Operands& operands, const Band& band,
                            Range panels, const Scratch& scratch) const {
  const int64_t kernel_stride = (slices_.longest() * kBlock + 1) * kBlock;
  ProductArgs args{.rows = tile_offsets_.data(),
                   .row_count = band.tiles,
                   .depths = depth_offsets_.data(),
                   .b = scratch.kernel_points,
                   .b_panel_stride = kernel_stride,
                   .panels = 2,
                   .a_panel_stride = point_stride(),
                   .depths_in_runs = true,
                   .rows_are_blocked = true};
  // Where the weights of a slice's blocks begin in a panel.
  const auto first_weight = [&](int64_t term) {
    return term < std::ssize(terms_) ? terms_[term].block * kBlock * taps_ * kBlock : panel_floats();
  };
  for (int64_t slice = 0; slice < slices_.blocks; ++slice) {
    const Range terms = slices_.range(slice);
    args.depth = terms.size() * kBlock;
    args.ahead_floats = (first_weight(terms.end) - first_weight(terms.begin)) / (kAxisPoints / 2);
    for (int64_t i = 0; i < terms.size(); ++i) {
      transforms_.input(image, terms_[terms.begin + i], {scratch.tiles, static_cast<size_t>(band.tiles)},
                        scratch.points + i * band_tiles_ * kBlock, args.a_panel_stride);
    }
    for (int64_t panel = panels.begin; panel < panels.end; ++panel) {
      if (!operands.filters.is_ordinary(panel)) continue;
      const float* weights = operands.weights + panel * panel_floats();
      // The weights that come next are fetched from memory meanwhile, a share with each pair.
      const float* next = panel + 1 < panels.end
                              ? weights + panel_floats() + first_weight(terms.begin)
                              : operands.weights + panels.begin * panel_floats() + first_weight(terms.end);
      args.ends_in_half_panel = filters_ - panel * kBlock <= kBlock / 2;
      for (int pair = 0; pair < kAxisPoints / 2; ++pair) {
        for (int64_t i = 0; i < terms.size(); ++i) {
          transforms_.weights(weights, terms_[terms.begin + i], taps_ * kBlock, tap_strides_[axis_] * kBlock,
                              pair, scratch.kernel_points + i * kBlock * kBlock, kernel_stride);
        }
        const int64_t point = int64_t{2} * pair;
        args.a = scratch.points + point * args.a_panel_stride;
        args.out.target = {scratch.sums + ((panel - panels.begin) * kAxisPoints + point) * sum_stride(),
                           kBlock, sum_stride()};
        args.out.addends[0] = {slice == 0 ? nullptr : args.out.target.data, kBlock, sum_stride()};
        args.ahead = next + pair * args.ahead_floats;
        products_.product(args);
      }
    }
  }
}

void AxisWinograd::sum_directly(const AxisImage& image, const float* weights, std::span<const int64_t> places,
                                float* sums, const Scratch& scratch) const {
  const auto copy_window = [&](int64_t place, int64_t block, float* window) {
    const AxisTile& tile = scratch.tiles[place % sum_stride() / kBlock];
    const int64_t output = place / sum_stride();
    for (int64_t line = 0; line < std::ssize(line_taps_); ++line) {
      for (int64_t tap = 0; tap < window_.kernel[axis_]; ++tap) {
        float* to = window + (line_taps_[line] + tap * tap_strides_[axis_]) * kBlock;
        if ((tile.lines >> line & tile.steps >> (output + tap) & 1) == 0) {
          std::memset(to, 0, kBlock * sizeof(float));
          continue;
        }
        const int64_t offset = tile.offset + line_offsets_[line] + (output + tap) * image.step_stride;
        std::memcpy(to, image.data + block * image.block_stride + offset, kBlock * sizeof(float));
      }
    }
  };
  ProductArgs args{.a = scratch.windows,
                   .rows = window_offsets_.data(),
                   .depths = window_depths_.data(),
                   .panels = 1,
                   .out = {.target = {scratch.direct_sums, kBlock, 0}}};
  for (int64_t first = 0; first < std::ssize(places); first += kWindowsAtOnce) {
    args.row_count = std::min(kWindowsAtOnce, std::ssize(places) - first);
    for (int64_t channel = 0; channel < channels_; channel += kBlock) {
      for (int64_t i = 0; i < args.row_count; ++i)
        copy_window(places[first + i], channel / kBlock, scratch.windows + window_offsets_[i]);
      args.depth = std::min(kBlock, channels_ - channel) * taps_;
      args.b = weights + channel * taps_ * kBlock;
      args.start = {channel == 0 ? nullptr : scratch.direct_sums, kBlock, 0};
      products_.product(args);
    }
    for (int64_t i = 0; i < args.row_count; ++i)
      std::copy_n(scratch.direct_sums + i * kBlock, kBlock, sums + places[first + i]);
  }
}

void AxisWinograd::finish_panel(const AxisImage& image, const Winograd::Operands& operands, const Band& band,
                                int64_t panel, float* sums, std::byte* const* buffers,
                                const Scratch& scratch) const {
  const int64_t stride = sum_stride();
  if (operands.filters.is_ordinary(panel)) {
    std::copy_n(scratch.faint, band.tiles, scratch.redo);
    transforms_.output(sums, stride, band.tiles, scratch.redo);
  } else {
    std::fill_n(scratch.redo, band.tiles, 0xFF);
  }
  if (std::count(scratch.redo, scratch.redo + band.tiles, 0) != band.tiles) {
    int64_t* end = std::copy_if(
        scratch.places, scratch.places + band.pixels, scratch.chosen,
        [&](int64_t place) { return (scratch.redo[place % stride / kBlock] >> place / stride & 1) != 0; });
    sum_directly(image, operands.weights + panel * panel_floats(), {scratch.chosen, end}, sums, scratch);
  }

  const int64_t* places = scratch.places;
  for (const Range& run : std::span(band.runs).first(band.run_count)) {
    store_sums(products_, sums, places, operands.bias, epilogue_,
               {band.item, run.begin, run.size(), panel, 1}, buffers, scratch.epilogue);
    places += run.size();
  }
}

}  // namespace npurt::cpu
