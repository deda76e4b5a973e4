// RoiAlign of a blocked image, 16 channels at a time, or of a plain one that has too few channels for that. A
// task lists a region's taps along each axis, and takes them through a group of channels.
#include <algorithm>

#include "backends/cpu/carver.h"
#include "backends/cpu/kernels.h"
#include "backends/cpu/movement/simd/roi_bins.h"
#include "backends/cpu/work_sharing.h"
#include "formats/copy/transpose.h"
#include "formats/element.h"
#include "fusion/layout/weight_layouts.h"
#include "graph/op_def.h"
#include "graph/ops/detection/roi_pooling.h"

namespace npurt::cpu {
namespace {

// A bin's samples beyond the image are all alike, so one stands for them. For an average, the weights share
// the division.
void list_roi_taps(const RoiAxis& axis, int64_t stride, bool averages, const RoiBins& bins) {
  const double share = averages ? 1 / static_cast<double>(axis.samples) : 1;
  int64_t count = 0;
  const auto add = [&](const RoiSample& sample) {
    for (int side = 0; side < 2; ++side)
      bins.taps[count++] = {sample.sources[side] * stride, static_cast<float>(sample.weights[side] * share)};
  };
  for (int64_t bin = 0; bin < bins.count; ++bin) {
    bins.starts[bin] = count;
    bool leaves = false;
    for (int64_t index = 0; index < axis.samples; ++index) {
      const std::optional<RoiSample> sample = axis.sample(bin, index);
      if (sample) add(*sample);
      leaves |= !sample;
    }
    if (leaves) add({});
  }
  bins.starts[bins.count] = count;
}

class BoundRoiAlign : public BoundKernel {
 public:
  BoundRoiAlign(const PreparedStep& step, const BindContext& context)
      : node_(step.node()),
        settings_(node_.attributes),
        x_(step.input(0, context)),
        boxes_(step.input(1, context)),
        items_(step.input(2, context)),
        item_dtype_(step.plan.graph.dtype(node_.inputs[2])),
        result_(step.base_sizes(node_.outputs[0], context)),
        lanes_(step.is_blocked(0) ? kBlock : 1),
        pool_(pool_bins_function(step.is_blocked(0), settings_.takes_maximum, step.isa)),
        transpose_(transpose_function(sizeof(float), step.isa)),
        units_(ceil_div(result_[1], kGroupChannels) * result_[0]) {
    Carver counter(nullptr);
    carve(counter);
    scratch_bytes = counter.bytes();
  }

  void run(const RunContext& context) override {
    try {
      for (int64_t index = 0; index < result_[0]; ++index) region(index, context.buffers);
    } catch (const Error& error) {
      fail(error.code(), "{}: {}", node_label(node_), error.what());
    }
    const Workload work = Workload::mapped(element_count(result_));
    share_ranges(context, units_, work, [&](Range units, std::byte* memory) {
      Carver carver(memory);
      const Scratch scratch = carve(carver);
      for (int64_t unit = units.begin; unit < units.end; ++unit)
        run_unit(unit % result_[0], unit / result_[0] * kGroupChannels, context.buffers, scratch);
    });
  }

 private:
  // Enough to repay listing the taps, and few enough that overlapping regions find the planes in the cache.
  static constexpr int64_t kGroupChannels = 4 * kBlock;

  struct Region {
    RoiAxis rows;
    RoiAxis columns;
    int64_t item;
  };
  struct Scratch {
    RoiBins rows;
    RoiBins columns;
    float* pooled;  // [bins][16]
  };

  // Where the ratio is left open, a bin has one sample, or they lie over half a pixel apart.
  RoiBins carve_bins(Carver& carver, int axis) const {
    const int64_t bins = result_[axis];
    const int64_t samples =
        settings_.sampling_ratio > 0
            ? checked_mul(bins, std::min(settings_.sampling_ratio, RoiAlignSettings::kMaxSamples))
            : 2 * (x_.sizes[axis] + 2) + bins;
    return {bins, carver.take<int64_t>(bins + 1), carver.take<RoiTap>(2 * samples)};
  }

  Scratch carve(Carver& carver) const {
    return {carve_bins(carver, 2), carve_bins(carver, 3),
            carver.take<float>(result_[2] * result_[3] * lanes_)};
  }

  Region region(int64_t index, std::byte* const* buffers) const {
    const float* box = boxes_.data(buffers) + 4 * index;
    return {settings_.axis(box[1], box[3], x_.sizes[2], result_[2]),
            settings_.axis(box[0], box[2], x_.sizes[3], result_[3]),
            roi_item(load_double(item_dtype_, buffers[items_.buffer], items_.offset + index), x_.sizes[0])};
  }

  void run_unit(int64_t index, int64_t first_channel, std::byte* const* buffers,
                const Scratch& scratch) const {
    const auto [rows, columns, item] = region(index, buffers);
    const int64_t bins = result_[2] * result_[3];
    const int64_t channels = std::min(kGroupChannels, result_[1] - first_channel);
    float* out =
        reinterpret_cast<float*>(buffers[node_.outputs[0]]) + (index * result_[1] + first_channel) * bins;
    if (rows.samples == 0 || columns.samples == 0) {
      std::fill_n(out, channels * bins, 0.0F);
      return;
    }
    list_roi_taps(rows, x_.sizes[3] * lanes_, !settings_.takes_maximum, scratch.rows);
    list_roi_taps(columns, lanes_, !settings_.takes_maximum, scratch.columns);
    const int64_t plane_floats = x_.sizes[2] * x_.sizes[3] * lanes_;
    const float* plane = x_.data(buffers) + (item * x_.sizes[1] + first_channel / lanes_) * plane_floats;
    for (int64_t left = channels; left > 0; left -= lanes_, plane += plane_floats, out += lanes_ * bins) {
      pool_(scratch.rows, scratch.columns, plane, lanes_ == 1 ? out : scratch.pooled);
      if (lanes_ > 1) transpose_(bins, std::min(lanes_, left), scratch.pooled, lanes_, out, bins);
    }
  }

  const Node& node_;
  RoiAlignSettings settings_;
  BoundInput x_;
  BoundInput boxes_;
  BoundInput items_;
  DType item_dtype_;
  Shape result_;   // [regions, channels, rows, columns]
  int64_t lanes_;  // Channels in a pixel.
  PoolBins pool_;
  TransposeFunction transpose_;
  int64_t units_;  // [groups of channels][regions]
};

bool takes_roi_align(const Graph& graph, const Node& node) {
  return graph.dtype(node.inputs[0]) == DType::kF32 && graph.dtype(node.inputs[1]) == DType::kF32;
}

// With fewer channels, most of a blocked copy would be padding.
bool takes_blocked_roi_align(const Graph& graph, const Node& node) {
  const Dim& channels = graph.dims(node.inputs[0])[1];
  return takes_roi_align(graph, node) && channels.is_constant() && channels.constant() >= kBlock / 2;
}

}  // namespace

extern constexpr TunedKernel kBlockedRoiAlignKernel{
    .traits = {.name = "roi_align", .input = KernelTraits::Input::kBlocked},
    .takes = takes_blocked_roi_align,
    .bind = bind_as<BoundRoiAlign>};

extern constexpr TunedKernel kRoiAlignKernel{
    .traits = {.name = "roi_align"}, .takes = takes_roi_align, .bind = bind_as<BoundRoiAlign>};

}  // namespace npurt::cpu
