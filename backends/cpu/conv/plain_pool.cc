// Pooling of plain images, whose channels are too few to fill a block or are an open size. The lanes hold
// neighbouring pixels. The window's other axes are reduced first, into rows, which are then reduced along
// their length.
#include <algorithm>
#include <limits>
#include <span>

#include "backends/cpu/conv/padded_image.h"
#include "backends/cpu/conv/simd/pooled_lines.h"
#include "backends/cpu/kernels.h"
#include "backends/cpu/work_sharing.h"
#include "base/checked.h"
#include "graph/ops/nn/grid_offsets.h"
#include "graph/ops/nn/window.h"

namespace npurt::cpu {
namespace {

// A band of reduced rows stays in the first-level cache.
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

Shape without_last(const Shape& sizes) { return {sizes.begin(), sizes.end() - 1}; }

template <bool kMaximum>
class BoundPlainPool : public BoundKernel {
 public:
  BoundPlainPool(const PreparedStep& step, const BindContext& context)
      : x_(step.input(0, context)),
        result_(step.node().outputs[0]),
        pool_lines_(pool_lines_function(kMaximum, step.isa)),
        window_(with_rows(read_window(step.node().parameters, context.symbols))),
        sizes_(with_rows(x_.sizes)),
        positions_(with_rows(step.base_sizes(result_, context))),
        lines_(element_count(without_last(positions_))),
        length_((positions_.back() - 1) * window_.strides.back() + 1 +
                (window_.kernel.back() - 1) * window_.dilations.back()),
        bands_(Cut::at_most(lines_, std::max<int64_t>(kPlainBandFloats / length_, 1))) {
    if (!kMaximum)
      scales_ = average_scales(window_, sizes_, positions_,
                               step.node().attributes.integer("count_include_pad") != 0);
    find_outer_taps();
    for (int64_t tap = 0; tap < window_.kernel.back(); ++tap)
      inner_taps_.push_back(tap * window_.dilations.back());
    for (int64_t line = 0; line < bands_.longest(); ++line) rows_.push_back(line * length_);
    flops =
        checked_mul(x_.sizes[0] * x_.sizes[1] * element_count(positions_), 2 * element_count(window_.kernel));
    // With the float that may be read behind them.
    scratch_bytes = byte_size(DType::kF32, checked_mul(bands_.longest(), length_) + 1);
  }

  void run(const RunContext& context) override {
    share(context, x_.sizes[0] * x_.sizes[1] * bands_.blocks, Workload::mapped(element_count(x_.sizes)),
          [&](int64_t unit, std::byte* scratch) {
            run_band(unit / bands_.blocks, bands_.range(unit % bands_.blocks), context.buffers,
                     reinterpret_cast<float*>(scratch));
          });
  }

 private:
  void find_outer_taps() {
    const Window outer{without_last(window_.kernel), without_last(window_.strides),
                       without_last(window_.dilations), without_last(window_.pads_begin),
                       without_last(window_.pads_end)};
    outer_taps_.resize(lines_);
    for (int64_t tap = 0; tap < element_count(outer.kernel); ++tap) {
      const std::vector<int64_t> rows =
          tap_offsets(outer, without_last(sizes_), without_last(positions_), tap);
      for (int64_t line = 0; line < lines_; ++line) {
        if (rows[line] != kOutside) outer_taps_[line].push_back(rows[line] * sizes_.back());
      }
    }
  }

  void run_band(int64_t plane, Range lines, std::byte* const* buffers, float* rows) const {
    constexpr float kPadding = kMaximum ? -std::numeric_limits<float>::infinity() : 0;
    const float* image = x_.data(buffers) + plane * element_count(sizes_);
    const int64_t before = std::min(window_.pads_begin.back(), length_);
    for (int64_t line = lines.begin; line < lines.end; ++line) {
      float* row = rows + rows_[line - lines.begin];
      const int64_t width = outer_taps_[line].empty() ? 0 : std::min(sizes_.back(), length_ - before);
      std::fill_n(row, before, kPadding);
      pool_lines_({image, std::span(rows_).first(1), outer_taps_[line], width, 1, nullptr, row + before});
      std::fill(row + before + width, row + length_, kPadding);
    }
    const int64_t first = lines.begin * positions_.back();
    float* result = reinterpret_cast<float*>(buffers[result_]) + plane * lines_ * positions_.back();
    pool_lines_({rows, std::span(rows_).first(lines.size()), inner_taps_, positions_.back(),
                 window_.strides.back(), kMaximum ? nullptr : scales_.data() + first, result + first});
  }

  BoundInput x_;
  ValueId result_;
  PoolLinesFunction pool_lines_;
  Window window_;
  Shape sizes_;  // Spatial.
  Shape positions_;
  int64_t lines_;   // Of the result, along its last axis.
  int64_t length_;  // Of a reduced row: from the first window's start to the last one's end.
  Cut bands_;       // Of the lines.
  std::vector<float> scales_;
  std::vector<Shape> outer_taps_;  // For each line, where the image's rows under its windows start.
  Shape inner_taps_;
  Shape rows_;  // Where a band's reduced rows start, from 0 on.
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
                                                 .bind = bind_as<BoundPlainPool<true>>,
                                                 .is_shareable = always_shareable};

extern constexpr TunedKernel kPlainAveragePoolKernel{.traits = {.name = "plain_pool"},
                                                     .takes = pools_plain_image,
                                                     .bind = bind_as<BoundPlainPool<false>>,
                                                     .is_shareable = always_shareable};

}  // namespace npurt::cpu
