// MatMul on any strides. The right operand is in FRACTAL_NZ, or plain and packed as it is needed.
#include "backends/cpu/gemm/gemm.h"
#include "backends/cpu/gemm/half_products.h"
#include "backends/cpu/kernels.h"
#include "base/checked.h"
#include "fusion/layout/weight_layouts.h"

namespace npurt::cpu {
namespace {

GemmShape matmul_shape(const Shape& result, BoundInput a, BoundInput b, bool b_in_panels) {
  const size_t rank = result.size();
  a.raise_rank(rank);
  b.raise_rank(b_in_panels ? rank + 2 : rank);
  GemmShape shape{.rows = result[rank - 2], .depth = a.sizes[rank - 1], .columns = result[rank - 1]};

  // The inner batch axes that share one b fold into the rows.
  size_t batch_axes = rank - 2;
  for (; batch_axes > 0 && b.strides[batch_axes - 1] == 0; --batch_axes) shape.rows *= result[batch_axes - 1];
  for (size_t axis = 0; axis + 1 < rank; ++axis) shape.a_rows.push(result[axis], a.strides[axis]);
  for (size_t axis = 0; axis < batch_axes; ++axis) {
    shape.items *= result[axis];
    shape.b_items.push(result[axis], b.strides[axis]);
  }
  if (a.strides[rank - 1] != 1) {
    Walk depths;
    depths.push(shape.depth, a.strides[rank - 1]);
    shape.a_depths = depths.offsets(shape.depth);
  }
  if (b_in_panels) {
    shape.b_panel_stride = round_up(shape.depth, kBlock) * kBlock;
  } else {
    shape.b_depth_stride = b.strides[rank - 2];
    shape.b_column_stride = b.strides[rank - 1];
  }
  return shape;
}

class BoundMatMul : public BoundKernel {
 public:
  BoundMatMul(const PreparedStep& step, const BindContext& context, BoundInput a, BoundInput b,
              GemmShape shape, std::shared_ptr<const HalfWeights> half)
      : a_(std::move(a)),
        b_(std::move(b)),
        epilogue_(*step.schedule, context.symbols, {shape.rows, ceil_div(shape.columns, kBlock), false}),
        gemm_(std::move(shape), &epilogue_, step.isa, context.threads, std::move(half)) {
    micro_kernel = gemm_.micro_kernel();
    flops = gemm_.flops();
    scratch_bytes = gemm_.scratch_bytes();
    workspace_bytes = gemm_.workspace_bytes();
  }

  void run(const RunContext& context) override {
    gemm_.run({.a = a_.data(context.buffers),
               .b = b_.data(context.buffers),
               .workspace = reinterpret_cast<float*>(context.workspace)},
              context);
  }

 private:
  BoundInput a_;
  BoundInput b_;
  Epilogue epilogue_;
  Gemm gemm_;
};

Bound bind_matmul(const PreparedStep& step, const BindContext& context) {
  BoundInput a = step.input(0, context);
  BoundInput b = step.input(1, context);
  GemmShape shape = matmul_shape(step.base_sizes(step.node().outputs[0], context), a, b, step.is_blocked(1));
  std::shared_ptr<const HalfWeights> half = half_weights(step, b, shape);
  return std::make_unique<BoundMatMul>(step, context, std::move(a), std::move(b), std::move(shape),
                                       std::move(half));
}

}  // namespace

extern constexpr TunedKernel kMatMulKernel{.traits = {.name = "matmul",
                                                      .strided_inputs = true,
                                                      .epilogue = true,
                                                      .weight_layout = matrices_in_fractal_nz,
                                                      .packs_changing_weights = true},
                                           .takes = is_f32,
                                           .bind = bind_matmul,
                                           .is_shareable = always_shareable};

}  // namespace npurt::cpu
