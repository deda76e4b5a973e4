// GroupedMatMul: a ragged product, whose items are the groups. The weights of one without rows are never
// read.
#include "backends/cpu/gemm/gemm.h"
#include "backends/cpu/gemm/grouped_rows.h"
#include "backends/cpu/kernels.h"
#include "base/checked.h"
#include "fusion/layout/weight_layouts.h"

namespace npurt::cpu {
namespace {

GemmShape ragged_shape(const BoundInput& x, const BoundInput& weights, int64_t columns) {
  GemmShape shape{.rows = x.sizes[0], .depth = x.sizes[1], .columns = columns, .is_ragged = true};
  shape.a_rows.push(shape.rows, shape.depth);
  shape.b_items.push(weights.sizes[0], weights.strides[0]);
  shape.b_panel_stride = round_up(shape.depth, kBlock) * kBlock;
  return shape;
}

class BoundGroupedMatMul : public BoundKernel {
 public:
  BoundGroupedMatMul(const PreparedStep& step, const BindContext& context)
      : x_(step.input(0, context)),
        weights_(step.input(1, context)),
        gemm_(ragged_shape(x_, weights_, step.base_sizes(step.node().outputs[0], context)[1]), nullptr,
              step.isa, context.threads),
        groups_(step, context, 2, gemm_.driver()) {
    flops = gemm_.flops();
    scratch_bytes = groups_.scratch_bytes() + gemm_.scratch_bytes();
  }

  void run(const RunContext& context) override {
    groups_.run(context, [&](const Epilogue::Region& region, Panels<float> sums, std::byte* scratch) {
      gemm_.run_ragged_region({.a = x_.data(context.buffers), .b = weights_.data(context.buffers)}, region,
                              sums, scratch);
    });
  }

 private:
  BoundInput x_;
  BoundInput weights_;
  Gemm gemm_;
  GroupedRows groups_;
};

bool takes_grouped_matmul(const Graph& graph, const Node& node) {
  return graph.dtype(node.outputs[0]) == DType::kF32;
}

}  // namespace

extern constexpr TunedKernel kGroupedMatMulKernel{
    .traits = {.name = "grouped_matmul", .weight_layout = matrices_in_fractal_nz},
    .takes = takes_grouped_matmul,
    .bind = bind_as<BoundGroupedMatMul>};

}  // namespace npurt::cpu
