#include "backends/cpu/gemm/grouped_rows.h"

#include <algorithm>

#include "backends/cpu/movement/tile_copy.h"
#include "base/error.h"
#include "fusion/layout/weight_layouts.h"
#include "graph/ops/nn/grouped_matmul.h"

namespace npurt::cpu {

GroupedRows::GroupedRows(const PreparedStep& step, const BindContext& context, int ends_input,
                         const ProductDriver& driver)
    : node_(step.node()),
      driver_(driver),
      given_ends_(step.input(ends_input, context)),
      has_wide_ends_(step.plan.graph.dtype(node_.inputs[ends_input]) == DType::kI64),
      rows_(step.base_sizes(node_.outputs[0], context)[0]),
      columns_(step.base_sizes(node_.outputs[0], context)[1]),
      sum_stride_(driver.block_panels() * kBlock),
      sum_bytes_(byte_size(DType::kF32, driver.block_rows() * sum_stride_)),
      ends_(given_ends_.sizes[0]),
      block_ends_(ends_.size()) {}

void GroupedRows::run(const RunContext& context, Multiply multiply) {
  read_ends(context.buffers);
  auto* y = reinterpret_cast<float*>(context.buffers[node_.outputs[0]]);
  driver_.run_ragged(ends_, block_ends_, context, [&](const Epilogue::Region& region, std::byte* scratch) {
    multiply(region, {reinterpret_cast<float*>(scratch), sum_stride_, kBlock}, scratch + sum_bytes_);
    const int64_t first = region.first_panel * kBlock;
    copy_tile(sizeof(float), region.rows, std::min(region.panels * kBlock, columns_ - first),
              {scratch, sum_stride_, 1},
              {reinterpret_cast<std::byte*>(y + region.first_row * columns_ + first), columns_, 1});
  });
  std::fill(y + ends_.back() * columns_, y + rows_ * columns_, 0.0F);
}

void GroupedRows::read_ends(std::byte* const* buffers) {
  if (has_wide_ends_) {
    std::copy_n(given_ends_.data<int64_t>(buffers), ends_.size(), ends_.begin());
  } else {
    std::copy_n(given_ends_.data<int32_t>(buffers), ends_.size(), ends_.begin());
  }
  if (const std::string problem = problem_with_ends(ends_, rows_); !problem.empty())
    fail(ErrorCode::kInvalidArgument, "{}: {}", node_label(node_), problem);
}

}  // namespace npurt::cpu
