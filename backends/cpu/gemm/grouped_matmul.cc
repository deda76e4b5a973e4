// GroupedMatMul: a ragged product, whose items are the groups. The weights of one without rows are never
// read.
#include "graph/ops/nn/grouped_matmul.h"

#include <algorithm>

#include "backends/cpu/gemm/gemm.h"
#include "backends/cpu/kernels.h"
#include "backends/cpu/movement/tile_copy.h"
#include "base/checked.h"
#include "base/error.h"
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
      : node_(step.node()),
        x_(step.input(0, context)),
        weights_(step.input(1, context)),
        given_ends_(step.input(2, context)),
        has_wide_ends_(step.plan.graph.dtype(node_.inputs[2]) == DType::kI64),
        rows_(x_.sizes[0]),
        columns_(step.base_sizes(node_.outputs[0], context)[1]),
        gemm_(ragged_shape(x_, weights_, columns_), nullptr, step.isa, context.threads),
        sum_stride_(gemm_.driver().block_panels() * kBlock),
        sum_bytes_(byte_size(DType::kF32, gemm_.driver().block_rows() * sum_stride_)),
        ends_(given_ends_.sizes[0]),
        block_ends_(ends_.size()) {
    flops = gemm_.flops();
    scratch_bytes = sum_bytes_ + gemm_.scratch_bytes();
  }

  void run(const RunContext& context) override {
    read_ends(context.buffers);
    gemm_.driver().run_ragged(ends_, block_ends_, context,
                              [&](const Epilogue::Region& region, std::byte* scratch) {
                                multiply(region, context.buffers, scratch);
                              });
    auto* y = reinterpret_cast<float*>(context.buffers[node_.outputs[0]]);
    std::fill(y + ends_.back() * columns_, y + rows_ * columns_, 0.0F);
  }

 private:
  void read_ends(std::byte* const* buffers) {
    if (has_wide_ends_) {
      std::copy_n(given_ends_.data<int64_t>(buffers), ends_.size(), ends_.begin());
    } else {
      std::copy_n(given_ends_.data<int32_t>(buffers), ends_.size(), ends_.begin());
    }
    if (const std::string problem = problem_with_ends(ends_, rows_); !problem.empty())
      fail(ErrorCode::kInvalidArgument, "{}: {}", node_label(node_), problem);
  }

  // The sums stay in the scratch, whose rows hold whole panels, until they are complete.
  void multiply(const Epilogue::Region& region, std::byte* const* buffers, std::byte* scratch) const {
    gemm_.run_ragged_region({.a = x_.data(buffers), .b = weights_.data(buffers)}, region,
                            {reinterpret_cast<float*>(scratch), sum_stride_, kBlock}, scratch + sum_bytes_);
    const int64_t first_column = region.first_panel * kBlock;
    const int64_t first = region.first_row * columns_ + first_column;
    copy_tile(sizeof(float), region.rows, std::min(region.panels * kBlock, columns_ - first_column),
              {scratch, sum_stride_, 1},
              {buffers[node_.outputs[0]] + byte_size(DType::kF32, first), columns_, 1});
  }

  const Node& node_;
  BoundInput x_;
  BoundInput weights_;
  BoundInput given_ends_;
  bool has_wide_ends_;
  int64_t rows_;
  int64_t columns_;
  Gemm gemm_;
  int64_t sum_stride_;
  int64_t sum_bytes_;
  Shape ends_;
  Shape block_ends_;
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
