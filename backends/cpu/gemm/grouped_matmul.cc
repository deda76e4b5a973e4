// GroupedMatMul. A task has some columns of every group, so the shares are even however the rows fall, and
// the weights of a group without rows are never read.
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

// As many as the widest register tile takes.
constexpr int64_t kStripColumns = 4 * kBlock;
constexpr int64_t kGroupBlockRows = 102;
constexpr int64_t kGroupTaskFlops = int64_t{1} << 18;

class BoundGroupedMatMul : public BoundKernel {
 public:
  BoundGroupedMatMul(const PreparedStep& step, const BindContext& context)
      : node_(step.node()),
        x_(step.input(0, context)),
        weights_(step.input(1, context)),
        given_ends_(step.input(2, context)),
        has_wide_ends_(step.plan.graph.dtype(node_.inputs[2]) == DType::kI64),
        product_(panel_kernels(step.isa).product),
        rows_(x_.sizes[0]),
        depth_(x_.sizes[1]),
        columns_(step.base_sizes(node_.outputs[0], context)[1]),
        strips_(ceil_div(columns_, kStripColumns)),
        panel_stride_(round_up(depth_, kBlock) * kBlock),
        ends_(given_ends_.sizes[0]) {
    for (int64_t row = 0; row < std::min(rows_, kGroupBlockRows); ++row) row_offsets_.push_back(row * depth_);
    flops = checked_mul(2 * rows_ * depth_, columns_);
    scratch_bytes = byte_size(DType::kF32, kGroupBlockRows * kStripColumns);
    const int64_t wanted = context.threads == 1 ? 1 : int64_t{4} * context.threads;
    const int64_t tasks = std::clamp<int64_t>(flops / kGroupTaskFlops, 1, wanted);
    column_parts_ = std::min(strips_, tasks);
    row_parts_ = std::min(rows_, tasks / column_parts_);
  }

  void run(const RunContext& context) override {
    read_ends(context.buffers);
    context.parallel(row_parts_ * column_parts_, [&](int64_t task, std::byte* scratch) {
      run_part(task / column_parts_, task % column_parts_, context.buffers, scratch);
    });
    auto* y = reinterpret_cast<float*>(context.buffers[node_.outputs[0]]);
    std::fill(y + ends_.back() * columns_, y + rows_ * columns_, 0.0F);
  }

 private:
  struct Block {
    int64_t group;
    int64_t first_row;
    int64_t rows;
    int64_t first_column;
  };

  void read_ends(std::byte* const* buffers) {
    if (has_wide_ends_) {
      std::copy_n(given_ends_.data<int64_t>(buffers), ends_.size(), ends_.begin());
    } else {
      std::copy_n(given_ends_.data<int32_t>(buffers), ends_.size(), ends_.begin());
    }
    if (const std::string problem = problem_with_ends(ends_, rows_); !problem.empty())
      fail(ErrorCode::kInvalidArgument, "{}: {}", node_label(node_), problem);
  }

  void run_part(int64_t row_part, int64_t column_part, std::byte* const* buffers, std::byte* scratch) const {
    const int64_t end_row = std::min(rows_ * (row_part + 1) / row_parts_, ends_.back());
    const int64_t end_strip = strips_ * (column_part + 1) / column_parts_;
    for (int64_t row = rows_ * row_part / row_parts_; row < end_row;) {
      const auto end = std::ranges::upper_bound(ends_, row);
      const int64_t left = std::min(*end, end_row) - row;
      const int64_t rows = ceil_div(left, ceil_div(left, kGroupBlockRows));
      for (int64_t strip = strips_ * column_part / column_parts_; strip < end_strip; ++strip)
        multiply({end - ends_.begin(), row, rows, strip * kStripColumns}, buffers, scratch);
      row += rows;
    }
  }

  // The sums stay in the scratch, whose rows hold whole panels, until they are complete.
  void multiply(const Block& block, std::byte* const* buffers, std::byte* scratch) const {
    auto* sums = reinterpret_cast<float*>(scratch);
    const int64_t columns = std::min(kStripColumns, columns_ - block.first_column);
    const int64_t panel = block.group * ceil_div(columns_, kBlock) + block.first_column / kBlock;
    const int64_t block_depth = block.rows <= kFewRows ? kMaxBlockDepth : kBlockDepth;
    ProductArgs args{.rows = row_offsets_.data(),
                     .row_count = block.rows,
                     .depths = consecutive_offsets(),
                     .b_panel_stride = panel_stride_,
                     .panels = ceil_div(columns, kBlock),
                     .out = {{sums, kStripColumns, kBlock}},
                     .depths_in_runs = true};
    for (int64_t k = 0; k < depth_; k += block_depth) {
      args.a = x_.data(buffers) + block.first_row * depth_ + k;
      args.depth = std::min(block_depth, depth_ - k);
      args.b = weights_.data(buffers) + panel * panel_stride_ + k * kBlock;
      product_(args);
      args.start = {sums, kStripColumns, kBlock};
    }
    const int64_t first = block.first_row * columns_ + block.first_column;
    copy_tile(sizeof(float), block.rows, columns, {scratch, kStripColumns, 1},
              {buffers[node_.outputs[0]] + byte_size(DType::kF32, first), columns_, 1});
  }

  const Node& node_;
  BoundInput x_;
  BoundInput weights_;
  BoundInput given_ends_;
  bool has_wide_ends_;
  void (*product_)(const ProductArgs&);
  int64_t rows_;
  int64_t depth_;
  int64_t columns_;
  int64_t strips_;
  int64_t panel_stride_;
  Shape ends_;
  Shape row_offsets_;
  int64_t column_parts_;
  int64_t row_parts_;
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
