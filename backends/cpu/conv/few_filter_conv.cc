// Convolution with up to four filters, as in a network's last layer. A product would leave most lanes idle,
// so here they hold input channels. The image is read in place: a run of pixels skips the taps in the
// padding.
#include <algorithm>

#include "backends/cpu/conv/image_traits.h"
#include "backends/cpu/conv/simd/narrow_filters.h"
#include "backends/cpu/vm/epilogue.h"
#include "backends/cpu/work_sharing.h"
#include "base/checked.h"
#include "fusion/layout/weight_layouts.h"
#include "graph/ops/nn/window.h"

namespace npurt::cpu {
namespace {

// Their results wait for the epilogue in the first-level cache.
constexpr int64_t kDotRegionPixels = 240;

class BoundFewFilterConv : public BoundKernel {
 public:
  BoundFewFilterConv(const PreparedStep& step, const BindContext& context)
      : x_(step.input(0, context)),
        w_(step.input(1, context)),
        bias_(step.input(2, context)),
        dots_(narrow_filter_kernels(step.isa).dots),
        window_(read_window(step.node().parameters, context.symbols)),
        input_(step.base_sizes(step.node().inputs[0], context)),
        output_(step.base_sizes(step.node().outputs[0], context)),
        image_strides_(dense_strides(spatial_sizes(input_))),
        position_strides_(dense_strides(spatial_sizes(output_))),
        tap_strides_(dense_strides(window_.kernel)),
        taps_(element_count(window_.kernel)),
        regions_(Cut::at_most(element_count(spatial_sizes(output_)), kDotRegionPixels)),
        epilogue_(*step.schedule, context.symbols, {regions_.length, 1, true}),
        epilogue_bytes_(epilogue_.scratch_bytes(regions_.longest(), 1)) {
    flops = checked_mul(element_count(output_), 2 * taps_ * input_[1]);
    workspace_bytes = byte_size(DType::kF32, round_up(input_[1], kBlock) * taps_ * output_[1]);
    scratch_bytes = epilogue_bytes_ + taps_ * int64_t{sizeof(DotTap)};
  }

  void run(const RunContext& context) override {
    auto* weights = reinterpret_cast<float*>(context.workspace);
    turn_weights(w_.data(context.buffers), weights);
    share(context, input_[0] * regions_.blocks, Workload::streamed(flops),
          [&](int64_t task, std::byte* scratch) {
            const Range pixels = regions_.range(task % regions_.blocks);
            run_region({task / regions_.blocks, pixels.begin, pixels.size(), 0, 1}, weights, context.buffers,
                       scratch);
          });
  }

 private:
  // From [channel][tap][16 filters] to what DotArgs takes.
  void turn_weights(const float* stored, float* turned) const {
    for (int64_t first = 0; first < input_[1]; first += kBlock) {
      for (int64_t tap = 0; tap < taps_; ++tap) {
        for (int64_t filter = 0; filter < output_[1]; ++filter) {
          for (int64_t channel = first; channel < first + kBlock; ++channel)
            *turned++ = channel < input_[1] ? stored[(channel * taps_ + tap) * kBlock + filter] : 0;
        }
      }
    }
  }

  // On an axis, where the first tap of a pixel of the output lies.
  int64_t origin(size_t axis, int64_t pixel) const {
    return pixel / position_strides_[axis] % output_[axis + 2] * window_.strides[axis] -
           window_.pads_begin[axis];
  }

  // Appends a pixel's taps that lie in the image, from an axis inwards.
  DotTap* list_taps(size_t axis, int64_t pixel, DotTap tap, DotTap* end) const {
    if (axis == window_.kernel.size()) {
      *end = tap;
      return end + 1;
    }
    for (int64_t i = 0, place = origin(axis, pixel); i < window_.kernel[axis];
         ++i, place += window_.dilations[axis]) {
      if (place < 0 || place >= input_[axis + 2]) continue;
      end = list_taps(axis + 1, pixel,
                      {tap.input + place * image_strides_[axis] * kBlock,
                       tap.weights + i * tap_strides_[axis] * output_[1] * kBlock},
                      end);
    }
    return end;
  }

  // How many pixels from this one on have the same taps in the image. Near a border each stands alone.
  int64_t run_length(int64_t pixel) const {
    const size_t axis = window_.kernel.size() - 1;
    const int64_t first = origin(axis, pixel);
    const int64_t room = input_.back() - 1 - first - (window_.kernel[axis] - 1) * window_.dilations[axis];
    if (first < 0 || room < 0) return 1;
    return std::min(room / window_.strides[axis] + 1, output_.back() - pixel % output_.back());
  }

  void run_region(const Epilogue::Region& region, const float* weights, std::byte* const* buffers,
                  std::byte* scratch) const {
    const PanelOutput out = epilogue_.output(region, buffers, scratch);
    auto* taps = reinterpret_cast<DotTap*>(scratch + epilogue_bytes_);
    DotArgs args{.image = x_.data(buffers) + region.item * x_.strides[0],
                 .block_stride = x_.strides[1],
                 .channels = input_[1],
                 .pixel_stride = window_.strides.back() * kBlock,
                 .weights = weights,
                 .weight_block_stride = taps_ * output_[1] * kBlock,
                 .filters = output_[1],
                 .bias = bias_.data(buffers)};
    for (int64_t done = 0; done < region.rows; done += args.pixels) {
      args.pixels = std::min(run_length(region.first_row + done), region.rows - done);
      args.taps = {taps, list_taps(0, region.first_row + done, {}, taps)};
      args.out = out.at(done, 0);
      dots_(args);
    }
    epilogue_.finish(region, buffers, scratch);
  }

  BoundInput x_;
  BoundInput w_;
  BoundInput bias_;
  void (*dots_)(const DotArgs&);
  Window window_;
  Shape input_;
  Shape output_;
  Shape image_strides_;
  Shape position_strides_;
  Shape tap_strides_;
  int64_t taps_;
  Cut regions_;  // Of an item's pixels.
  Epilogue epilogue_;
  int64_t epilogue_bytes_;
};

// In cycles for a pixel on AVX2, each filter costs one for each tap of a block, and about five to sum its
// lanes. Half a panel costs half a cycle for each weight of a filter. A first layer keeps its plain input.
bool has_few_filters(const Graph& graph, const Node& node) {
  if (!is_image_op(graph, node) || node.attributes.integer("group") != 1) return false;
  const Shape weights = constant_shape(graph.dims(node.inputs[1])).value();
  const int64_t taps = element_count(spatial_sizes(weights));
  return weights[0] <= kMostDotFilters && weights[1] > kBlock / 4 &&
         weights[0] * (ceil_div(weights[1], kBlock) * taps + 5) < weights[1] * taps / 2;
}

}  // namespace

extern constexpr TunedKernel kFewFilterConvKernel{.traits = on_blocks("few_filter_conv", filter_layout),
                                                  .takes = has_few_filters,
                                                  .bind = bind_as<BoundFewFilterConv>,
                                                  .is_shareable = always_shareable};

}  // namespace npurt::cpu
