// The global average of a blocked 8-bit image, from exact sums.
#include <array>

#include "backends/cpu/conv/image_traits.h"
#include "backends/cpu/conv/simd/int8_depthwise_rows.h"
#include "backends/cpu/vm/epilogue.h"
#include "backends/cpu/work_sharing.h"
#include "fusion/layout/byte_means.h"
#include "fusion/layout/weight_layouts.h"
#include "graph/ops/nn/window.h"

namespace npurt::cpu {
namespace {

class BoundInt8Mean : public BoundKernel {
 public:
  BoundInt8Mean(const PreparedStep& step, const BindContext& context)
      : x_(step.input(0, context)),
        is_signed_(step.plan.graph.dtype(step.node().inputs[0]) == DType::kI8),
        kernels_(int8_depthwise_kernels(step.isa)),
        pixels_(element_count(spatial_sizes(step.base_sizes(step.node().inputs[0], context)))),
        zero_sum_((static_cast<int64_t>(step.node().attributes.real("zero_point")) + (is_signed_ ? 128 : 0)) *
                  pixels_),
        scale_(step.node().attributes.real("scale") / static_cast<double>(pixels_)),
        epilogue_(*step.schedule, context.symbols, {1, x_.sizes[1], true}, false) {
    flops = element_count(x_.sizes);
    scratch_bytes = epilogue_.scratch_bytes(1, 1);
  }

  void run(const RunContext& context) override {
    share(context, x_.sizes[0] * x_.sizes[1], Workload::copied(flops),
          [&](int64_t plane, std::byte* scratch) {
            const Epilogue::Region region{plane / x_.sizes[1], 0, 1, plane % x_.sizes[1], 1};
            std::array<int64_t, kBlock> sums;
            kernels_.sum_plane(x_.data<uint8_t>(context.buffers) + region.item * x_.strides[0] +
                                   region.first_panel * x_.strides[1],
                               is_signed_, pixels_, sums.data());
            float* means = epilogue_.output(region, context.buffers, scratch).target.data;
            for (int64_t lane = 0; lane < kBlock; ++lane)
              means[lane] = static_cast<float>(static_cast<double>(sums[lane] - zero_sum_) * scale_);
            epilogue_.finish(region, context.buffers, scratch);
          });
  }

 private:
  BoundInput x_;
  bool is_signed_;
  Int8DepthwiseKernels kernels_;
  int64_t pixels_;
  int64_t zero_sum_;
  double scale_;
  Epilogue epilogue_;
};

bool takes_int8_mean(const Graph& graph, const Node& node) {
  const DType dtype = graph.dtype(node.inputs[0]);
  return node.op == &kByteMeanOp && (dtype == DType::kU8 || dtype == DType::kI8);
}

}  // namespace

extern constexpr TunedKernel kInt8MeanKernel{.traits = on_blocks("int8_mean"),
                                             .takes = takes_int8_mean,
                                             .bind = bind_as<BoundInt8Mean>,
                                             .is_shareable = always_shareable};

}  // namespace npurt::cpu
