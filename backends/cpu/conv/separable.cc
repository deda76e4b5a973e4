#include "backends/cpu/conv/separable.h"

#include <algorithm>

#include "backends/cpu/carver.h"
#include "backends/cpu/conv/depthwise.h"
#include "backends/cpu/conv/fused_producer.h"
#include "backends/cpu/gemm/gemm.h"
#include "backends/cpu/gemm/half_products.h"
#include "backends/cpu/row_shares.h"
#include "fusion/layout/weight_layouts.h"
#include "graph/ops/nn/window.h"

namespace npurt::cpu {
namespace {

// A band of all blocks stays in the second-level cache. Those that suit the first measured slower, as they
// break the image into short runs.
constexpr int64_t kSeparableBandFloats = 40 << 10;
// With more, such a band would have too few pixels to pay for a pass over the weights.
constexpr int64_t kMostSeparableChannels = 256;

class BoundSeparable : public BoundKernel {
 public:
  BoundSeparable(const PreparedStep& step, const BindContext& context)
      : w_(step.input(1, context)),
        bias_(step.input(2, context)),
        between_(step.base_sizes(step.node().inputs[0], context)),
        filters_(step.base_sizes(step.node().outputs[0], context)[1]),
        blocks_(ceil_div(between_[1], kBlock)),
        width_(between_[3]),
        bands_(choose_bands(context.threads)),
        // The spare line keeps the blocks in different cache sets.
        block_floats_((bands_.longest() * width_ | 1) * kBlock),
        depthwise_(bind_window_bands(*step.producer, context, bands_.longest())),
        link_(*step.producer, between_),
        epilogue_(*step.schedule, context.symbols, {between_[2] * width_, ceil_div(filters_, kBlock), true}) {
    GemmShape shape = pointwise_shape(between_, 0, kBlock, filters_);
    for (int64_t k = 0; k < shape.depth; ++k) shape.a_depths[k] = k / kBlock * block_floats_ + k % kBlock;
    std::shared_ptr<const HalfWeights> half;
    if (step.half_products) half = half_weights(step, w_, shape, 1);
    gemm_.emplace(std::move(shape), &epilogue_, step.isa, 1, half);
    micro_kernel = gemm_->micro_kernel();
    flops = gemm_->flops() + depthwise_->flops;
    scratch_bytes = carve(nullptr).bytes;
  }

  void run(const RunContext& context) override {
    share(
        context, between_[0] * bands_.blocks, Workload::tiled(flops), [&](int64_t unit, std::byte* scratch) {
          run_band(unit / bands_.blocks, bands_.range(unit % bands_.blocks), context.buffers, carve(scratch));
        });
  }

 private:
  struct Scratch {
    float* band;
    std::byte* kernels;  // Of one and then of the other.
    std::byte* table;
    int64_t bytes;
  };

  Cut choose_bands(int threads) const {
    const int64_t fitting = kSeparableBandFloats / (blocks_ * kBlock);
    return bands_for_all(between_[2], ceil_div(fitting, width_), between_[0] == 1 ? threads : 1);
  }

  Scratch carve(std::byte* scratch) const {
    Carver carver(scratch);
    return {carver.take<float>(blocks_ * block_floats_),
            carver.take<std::byte>(std::max(gemm_->scratch_bytes(), depthwise_->scratch_bytes)),
            carver.take<std::byte>(link_.table_bytes()), carver.bytes()};
  }

  void run_band(int64_t item, Range rows, std::byte* const* buffers, const Scratch& scratch) const {
    float* plane = scratch.band - rows.begin * width_ * kBlock;
    link_.begin(buffers, scratch.table);
    for (int64_t block = 0; block < blocks_; ++block) {
      depthwise_->run_band(item, block, rows,
                           link_.redirect(scratch.table, item, block, plane + block * block_floats_),
                           scratch.kernels);
    }
    gemm_->run_strip({.a = plane, .b = w_.data(buffers), .bias = bias_.data(buffers)},
                     {item, rows.begin * width_, rows.size() * width_, 0, ceil_div(filters_, kBlock)},
                     {.buffers = buffers, .scratch = scratch.kernels});
  }

  BoundInput w_;
  BoundInput bias_;
  Shape between_;
  int64_t filters_;
  int64_t blocks_;
  int64_t width_;
  Cut bands_;  // Of an item's rows.
  int64_t block_floats_;
  std::unique_ptr<WindowBands> depthwise_;
  ProducerLink link_;
  Epilogue epilogue_;
  std::optional<Gemm> gemm_;
};

// Under other windows, each band would copy all the rows that it shares with its neighbours.
bool reads_in_place(const WindowDims& window) {
  const Dim& width = window.kernel[1];
  return window.dilations == Dims{1, 1} && (width == 3 || width == 5 || width == 7);
}

}  // namespace

// Each band reads all the weights, so they must be light or the image the larger.
bool is_separable_pair(const Plan& plan, const Step& first, const Step& second) {
  constexpr int64_t kLeastPixels = 96;
  if (first.kernel != "depthwise" || !is_pointwise(plan.graph.nodes[second.node]) ||
      !ProducerLink::is_whole(plan, first, second))
    return false;
  if (!reads_in_place(plan.graph.nodes[first.node].parameters.as<WindowDims>())) return false;
  const Dims& result = plan.base_dims(plan.graph.nodes[second.node].outputs[0]);
  const int64_t channels = plan.base_dims(plan.graph.nodes[first.node].outputs[0])[1].constant();
  const Dim pixels = result[2] * result[3];
  return channels <= kMostSeparableChannels && pixels.is_constant() &&
         (pixels.constant() >= std::max(2 * result[1].constant(), kLeastPixels) ||
          has_light_weights(channels, result[1].constant(), pixels.constant(), /*threads=*/2));
}

Bound bind_separable(const PreparedStep& step, const BindContext& context) {
  return bind_as<BoundSeparable>(step, context);
}

}  // namespace npurt::cpu
