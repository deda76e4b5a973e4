// Pooling of plain images, whose channels are too few to fill a block or are an open size. The lanes hold
// neighbouring pixels. The window's other axes are reduced first, into one row, which is then reduced along
// its length.
#include <algorithm>
#include <limits>

#include "backends/cpu/carver.h"
#include "backends/cpu/conv/padded_image.h"
#include "backends/cpu/gemm/simd/panel_kernels.h"
#include "backends/cpu/kernels.h"
#include "backends/cpu/work_sharing.h"
#include "base/checked.h"
#include "fusion/layout/weight_layouts.h"

namespace npurt::cpu {
namespace {

// A padded band stays in the first-level cache.
constexpr int64_t kPlainBandFloats = int64_t{1} << 12;

// A sequence is an image of one row.
Window with_rows(Window window) {
  if (window.kernel.size() > 1) return window;
  return {{1, window.kernel[0]},
          {1, window.strides[0]},
          {1, window.dilations[0]},
          {0, window.pads_begin[0]},
          {0, window.pads_end[0]}};
}

Shape with_rows(const Shape& sizes) { return sizes.size() > 3 ? spatial_sizes(sizes) : Shape{1, sizes[2]}; }

template <WindowOp kOp>
class BoundPlainPool : public BoundKernel {
 public:
  BoundPlainPool(const PreparedStep& step, const BindContext& context)
      : x_(step.input(0, context)),
        result_(step.node().outputs[0]),
        kernels_(panel_kernels(step.isa)),
        window_(with_rows(read_window(step.node().parameters, context.symbols))),
        sizes_(with_rows(x_.sizes)),
        positions_(with_rows(step.base_sizes(result_, context))),
        image_(window_, sizes_, positions_, 1),
        row_pixels_(dense_strides(positions_)[0]),
        bands_(Cut::at_most(
            positions_[0],
            std::max<int64_t>(kPlainBandFloats / (image_.row_floats() * window_.strides[0]), 1))),
        starts_((positions_.back() - 1) * window_.strides.back() + 1),
        length_(starts_ + (window_.kernel.back() - 1) * window_.dilations.back()),
        ones_(ceil_div(length_, kBlock), 1) {
    if (kOp == WindowOp::kScaledSum)
      scales_ = average_scales(window_, sizes_, positions_,
                               step.node().attributes.integer("count_include_pad") != 0);
    Walk walk;
    image_.push_positions(walk);
    for (int64_t pixel = 0; pixel < bands_.longest() * row_pixels_; pixel += positions_.back())
      lines_.push_back(walk.offset(pixel));
    image_.push_taps(walk = {});
    for (int64_t tap = 0; tap < image_.tap_count(); tap += window_.kernel.back())
      outer_taps_.push_back(walk.offset(tap));
    for (int64_t tap = 0; tap < window_.kernel.back(); ++tap)
      inner_taps_.push_back(tap * window_.dilations.back());
    for (int64_t pixel = 0; pixel < length_; pixel += kBlock) pieces_.push_back(pixel);
    flops = checked_mul(x_.sizes[0] * x_.sizes[1] * element_count(positions_), 2 * image_.tap_count());
    scratch_bytes = carve(nullptr).bytes;
  }

  void run(const RunContext& context) override {
    share(context, x_.sizes[0] * x_.sizes[1] * bands_.blocks, Workload::mapped(element_count(x_.sizes)),
          [&](int64_t unit, std::byte* scratch) {
            run_band(unit / bands_.blocks, bands_.range(unit % bands_.blocks), context.buffers,
                     carve(scratch));
          });
  }

 private:
  // The first two have a spare piece behind them, which the lanes beyond a row read.
  struct Scratch {
    float* band;
    float* row;
    float* windows;
    int64_t bytes;
  };

  Scratch carve(std::byte* scratch) const {
    Carver carver(scratch);
    return {carver.take<float>(checked_mul(image_.rows_for(bands_.longest()), image_.row_floats()) + kBlock),
            carver.take<float>(length_ + 2 * kBlock), carver.take<float>(starts_ + kBlock), carver.bytes()};
  }

  void reduce(const float* from, int64_t count, const Shape& taps, float* to) const {
    kernels_.window({.op = kOp,
                     .image = from,
                     .pixels = pieces_.data(),
                     .pixel_count = ceil_div(count, kBlock),
                     .taps = taps.data(),
                     .tap_count = std::ssize(taps),
                     .weights = ones_.data(),
                     .out = {.target = {to, kBlock, 0}}});
  }

  void run_band(int64_t plane, Range rows, std::byte* const* buffers, const Scratch& scratch) const {
    image_.copy_rows(x_.data(buffers) + plane * element_count(sizes_), image_.first_row_for(rows.begin),
                     image_.rows_for(rows.size()),
                     kOp == WindowOp::kMax ? -std::numeric_limits<float>::infinity() : 0, scratch.band);
    float* result = reinterpret_cast<float*>(buffers[result_]) + plane * positions_[0] * row_pixels_;
    const int64_t width = positions_.back();
    const int64_t stride = window_.strides.back();
    for (int64_t line = 0, pixel = rows.begin * row_pixels_; pixel < rows.end * row_pixels_;
         ++line, pixel += width) {
      reduce(scratch.band + lines_[line], length_, outer_taps_, scratch.row);
      reduce(scratch.row, starts_, inner_taps_, scratch.windows);
      for (int64_t i = 0; i < width; ++i) {
        const float reduced = scratch.windows[i * stride];
        result[pixel + i] = kOp == WindowOp::kMax ? reduced : reduced * scales_[pixel + i];
      }
    }
  }

  BoundInput x_;
  ValueId result_;
  PanelKernels kernels_;
  Window window_;
  Shape sizes_;  // Spatial.
  Shape positions_;
  PaddedImage image_;
  int64_t row_pixels_;
  Cut bands_;       // Of the result's first spatial axis.
  int64_t starts_;  // Along the last axis, the places from the first window's start to the last one's.
  int64_t length_;  // And to its end.
  std::vector<float> ones_;
  std::vector<float> scales_;
  Shape lines_;  // In a band, where each line of the result starts.
  Shape outer_taps_;
  Shape inner_taps_;
  Shape pieces_;
};

// In a block, up to three channels would waste more than this kernel's strides do.
bool pools_plain_image(const Graph& graph, const Node& node) {
  const Dim& channels = graph.dims(node.inputs[0])[1];
  return is_f32(graph, node) && node.outputs.size() == 1 &&
         (!channels.is_constant() || channels.constant() <= 3);
}

}  // namespace

extern constexpr TunedKernel kPlainMaxPoolKernel{.traits = {.name = "plain_pool"},
                                                 .takes = pools_plain_image,
                                                 .bind = bind_as<BoundPlainPool<WindowOp::kMax>>,
                                                 .is_shareable = always_shareable};

extern constexpr TunedKernel kPlainAveragePoolKernel{.traits = {.name = "plain_pool"},
                                                     .takes = pools_plain_image,
                                                     .bind = bind_as<BoundPlainPool<WindowOp::kScaledSum>>,
                                                     .is_shareable = always_shareable};

}  // namespace npurt::cpu
