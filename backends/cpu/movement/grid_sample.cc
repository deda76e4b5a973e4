// GridSample of a plain 2-D image, in linear and nearest modes. A task finds the taps of a run of points, and
// takes them through a group of channels.
#include <algorithm>
#include <limits>

#include "backends/cpu/kernels.h"
#include "backends/cpu/movement/simd/grid_sampling.h"
#include "backends/cpu/work_sharing.h"
#include "base/checked.h"
#include "graph/op_def.h"

namespace npurt::cpu {
namespace {

GridSampling read_grid_sampling(const Attributes& attributes, const Shape& image) {
  using enum GridSampling::Padding;
  const auto& padding = attributes.text("padding_mode");
  return {.height = image[2],
          .width = image[3],
          .is_linear = attributes.text("mode") == "linear",
          .padding = padding == "zeros" ? kZeros : (padding == "border" ? kBorder : kReflection),
          .align_corners = attributes.integer("align_corners") != 0};
}

class BoundGridSample : public BoundKernel {
 public:
  BoundGridSample(const PreparedStep& step, const BindContext& context)
      : x_(step.input(0, context)),
        grid_(step.input(1, context)),
        output_(step.node().outputs[0]),
        sampling_(read_grid_sampling(step.node().attributes, x_.sizes)),
        kernels_(grid_kernels(sampling_, step.isa)),
        points_(grid_.sizes[1] * grid_.sizes[2]),
        run_points_(round_up(ceil_div(points_, ceil_div(points_, kRunPoints)), GridTaps::kPoints)),
        runs_(ceil_div(points_, run_points_)),
        groups_(ceil_div(x_.sizes[1], kGroupChannels)),
        units_(x_.sizes[0] * groups_ * runs_) {
    if (sampling_.height * sampling_.width > std::numeric_limits<int32_t>::max()) {
      fail(ErrorCode::kUnsupported,
           "{}: images of {} by {} are too large for the cpu; use the reference device",
           node_label(step.node()), sampling_.height, sampling_.width);
    }
    const int64_t results = x_.sizes[0] * x_.sizes[1] * points_;
    work_ = Workload::mapped(results).fine(context.threads);
    flops = sampling_.is_linear ? 8 * results : 0;
    scratch_bytes = run_points_ / GridTaps::kPoints * int64_t{sizeof(GridTaps)};
  }

  void run(const RunContext& context) override {
    share(context, units_, work_, [&](int64_t unit, std::byte* scratch) {
      run_unit(unit, context.buffers, reinterpret_cast<GridTaps*>(scratch));
    });
  }

 private:
  // A run's taps fill half of the first-level cache.
  static constexpr int64_t kRunPoints = 512;
  // Finding taps costs about as much as sampling four channels.
  static constexpr int64_t kGroupChannels = 32;

  void run_unit(int64_t unit, std::byte* const* buffers, GridTaps* taps) const {
    const int64_t item = unit / runs_ / groups_;
    const int64_t first_channel = unit / runs_ % groups_ * kGroupChannels;
    const int64_t first_point = unit % runs_ * run_points_;
    const int64_t points = std::min(run_points_, points_ - first_point);
    const int64_t channels = x_.sizes[1];
    kernels_.find_taps(sampling_, grid_.data(buffers) + 2 * (item * points_ + first_point), points, taps);
    for (int64_t channel = first_channel; channel < std::min(first_channel + kGroupChannels, channels);
         ++channel) {
      const int64_t plane = item * channels + channel;
      kernels_.sample(taps, points, x_.data(buffers) + plane * sampling_.height * sampling_.width,
                      reinterpret_cast<float*>(buffers[output_]) + plane * points_ + first_point);
    }
  }

  BoundInput x_;
  BoundInput grid_;
  ValueId output_;
  GridSampling sampling_;
  GridKernels kernels_;
  int64_t points_;  // Of one item.
  int64_t run_points_;
  int64_t runs_;
  int64_t groups_;
  int64_t units_;  // [items][groups][runs]
  Workload work_{};
};

bool takes_grid_sample(const Graph& graph, const Node& node) {
  return is_f32(graph, node) && graph.dims(node.inputs[0]).size() == 4 &&
         node.attributes.text("mode") != "cubic";
}

}  // namespace

extern constexpr TunedKernel kGridSampleKernel{
    .traits = {.name = "grid_sample"}, .takes = takes_grid_sample, .bind = bind_as<BoundGridSample>};

}  // namespace npurt::cpu
