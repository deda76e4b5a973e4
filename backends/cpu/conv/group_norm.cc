// Group and instance norms of a blocked image. One pass measures bands of pixels, whose moments are merged in
// double precision; a second normalizes them on their way through the epilogue.
#include <algorithm>
#include <cmath>

#include "backends/cpu/carver.h"
#include "backends/cpu/conv/image_traits.h"
#include "backends/cpu/conv/simd/channel_moments.h"
#include "backends/cpu/vm/epilogue.h"
#include "backends/cpu/work_sharing.h"
#include "fusion/layout/image_norms.h"
#include "fusion/layout/weight_layouts.h"

namespace npurt::cpu {
namespace {

// A band and its results stay in the first-level cache.
constexpr int64_t kNormBandPixels = 128;

class BoundGroupNorm : public BoundKernel {
 public:
  BoundGroupNorm(const PreparedStep& step, const BindContext& context)
      : x_(step.input(0, context)),
        kernels_(moment_kernels(step.isa)),
        sizes_(step.base_sizes(step.node().outputs[0], context)),
        blocks_(ceil_div(sizes_[1], kBlock)),
        groups_(step.node().attributes.integer("groups")),
        epsilon_(step.node().attributes.real("epsilon")),
        bands_(Cut::at_most(element_count(std::span(sizes_).subspan(2)), kNormBandPixels)),
        epilogue_(*step.schedule, context.symbols, {bands_.length, blocks_, true}, false) {
    flops = checked_mul(element_count(sizes_), 7);
    workspace_bytes = carve(nullptr).bytes;
    scratch_bytes = epilogue_.scratch_bytes(bands_.longest(), 1);
  }

  void run(const RunContext& context) override {
    const Statistics found = carve(context.workspace);
    const int64_t units = sizes_[0] * blocks_ * bands_.blocks;
    const Workload work = Workload::mapped(sizes_[0] * blocks_ * kBlock * bands_.length);
    const auto band_of = [&](int64_t unit) {
      return x_.plane(context.buffers, unit / bands_.blocks) + bands_.first(unit % bands_.blocks) * kBlock;
    };
    share(context, units, work, [&](int64_t unit, std::byte* /*scratch*/) {
      kernels_.measure(band_of(unit), bands_.size(unit % bands_.blocks), found.moments[unit]);
    });
    std::fill_n(found.means, sizes_[0] * blocks_ * kBlock, 0.0F);
    std::fill_n(found.factors, sizes_[0] * blocks_ * kBlock, 0.0F);
    share(context, sizes_[0] * groups_, Workload::mapped(units * kBlock),
          [&](int64_t group, std::byte* /*scratch*/) { merge(found, group / groups_, group % groups_); });
    share(context, units, work, [&](int64_t unit, std::byte* scratch) {
      const int64_t plane = unit / bands_.blocks;
      const int64_t band = unit % bands_.blocks;
      const Epilogue::Region region{plane / blocks_, bands_.first(band), bands_.size(band), plane % blocks_,
                                    1};
      const Panels<float> out = epilogue_.output(region, context.buffers, scratch).target;
      kernels_.normalize(band_of(unit), region.rows, found.means + plane * kBlock,
                         found.factors + plane * kBlock, out.data, out.row_stride);
      epilogue_.finish(region, context.buffers, scratch);
    });
  }

 private:
  struct Statistics {
    ChannelMoments* moments;  // [item][block][band]
    float* means;             // [item][block][16]
    float* factors;
    int64_t bytes;
  };

  Statistics carve(std::byte* workspace) const {
    Carver carver(workspace);
    const int64_t planes = sizes_[0] * blocks_;
    return {carver.take<ChannelMoments>(checked_mul(planes, bands_.blocks)),
            carver.take<float>(planes * kBlock), carver.take<float>(planes * kBlock), carver.bytes()};
  }

  void merge(const Statistics& found, int64_t item, int64_t group) const {
    const int64_t channels = sizes_[1] / groups_;
    const int64_t first = item * blocks_ * kBlock + group * channels;
    const auto mean_of = [&](const auto& band_sum) {
      double sum = 0;
      for (int64_t band = 0; band < bands_.blocks; ++band) {
        const auto count = static_cast<double>(bands_.size(band));
        for (int64_t channel = first; channel < first + channels; ++channel) {
          const ChannelMoments& moments = found.moments[channel / kBlock * bands_.blocks + band];
          const int64_t lane = channel % kBlock;
          sum += band_sum(count, moments.centres[lane], moments.deviations[lane], moments.squares[lane]);
        }
      }
      return sum / static_cast<double>(channels * bands_.length);
    };
    const double mean = mean_of([](double count, double centre, double deviations, double /*squares*/) {
      return count * centre + deviations;
    });
    const double variance = mean_of([&](double count, double centre, double deviations, double squares) {
      return squares + (centre - mean) * (2 * deviations + count * (centre - mean));
    });
    std::fill_n(found.means + first, channels, static_cast<float>(mean));
    std::fill_n(found.factors + first, channels,
                static_cast<float>(1 / std::sqrt(std::max(variance, 0.0) + epsilon_)));
  }

  BoundInput x_;
  MomentKernels kernels_;
  Shape sizes_;
  int64_t blocks_;
  int64_t groups_;
  double epsilon_;
  Cut bands_;  // Of an image's pixels.
  Epilogue epilogue_;
};

bool takes_group_norm(const Graph& graph, const Node& node) {
  return node.op == &kGroupNormOp && is_image_op(graph, node);
}

}  // namespace

extern constexpr TunedKernel kGroupNormKernel{.traits = on_blocks("group_norm"),
                                              .takes = takes_group_norm,
                                              .bind = bind_as<BoundGroupNorm>,
                                              .is_shareable = always_shareable};

}  // namespace npurt::cpu
