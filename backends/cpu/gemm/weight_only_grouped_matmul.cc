// QuantGroupedMatMul: rows, as floats or quantized first, times panels of quantized weights, of which each
// group has a run.
#include <algorithm>
#include <optional>

#include "backends/cpu/gemm/grouped_rows.h"
#include "backends/cpu/gemm/int8_rows.h"
#include "backends/cpu/gemm/quantized_weights.h"
#include "backends/cpu/work_sharing.h"
#include "fusion/layout/weight_layouts.h"
#include "graph/ops/nn/grouped_matmul.h"

namespace npurt::cpu {
namespace {

class BoundQuantGroupedMatMul : public BoundKernel {
 public:
  BoundQuantGroupedMatMul(const PreparedStep& step, const BindContext& context)
      : x_(step.input(0, context)),
        weights_(step, context),
        columns_(step.base_sizes(step.node().outputs[0], context)[1]),
        driver_(weights_.micro_kernel(row_dtype(step.node()), step.isa),
                {.rows = x_.sizes[0], .depth = weights_.depth, .columns = columns_, .is_ragged = true},
                context.threads),
        groups_(step, context, kQuantGroupEnds, driver_) {
    flops = driver_.flops();
    scratch_bytes = groups_.scratch_bytes() + weights_.scratch_bytes();
    if (row_dtype(step.node()) != DType::kI8) return;
    int8_rows_.emplace(x_.sizes[0], quantizer_of(step.node()).group_size(), weights_, driver_.tile(),
                       step.isa);
    workspace_bytes = int8_rows_->workspace_bytes();
    scratch_bytes = std::max(scratch_bytes, int8_rows_->scratch_bytes());
  }

  void run(const RunContext& context) override {
    const float* x = x_.data(context.buffers);
    if (int8_rows_) {
      share(
          context, x_.sizes[0], Workload::mapped(x_.sizes[0] * weights_.depth),
          [&](int64_t row, std::byte* scratch) { int8_rows_->quantize(x, row, context.workspace, scratch); });
    }
    const RegisterTile& tile = driver_.tile();
    groups_.run(context, [&](const Epilogue::Region& region, Panels<float> sums, std::byte* scratch) {
      const ActivationRows rows =
          int8_rows_
              ? int8_rows_->rows(context.workspace, region.first_row, region.rows)
              : ActivationRows{reinterpret_cast<const std::byte*>(x + region.first_row * weights_.depth),
                               weights_.depth * int64_t{sizeof(float)}, region.rows};
      const int64_t first_panel = region.item * (columns_ / kBlock) + region.first_panel;
      for (int64_t i = 0; i < region.panels; ++i) {
        tile.weight_only_product(
            rows, weights_.panel(context.buffers, first_panel + i, i == 0, tile.level_offset, scratch),
            {sums.at(0, i)});
      }
    });
  }

 private:
  BoundInput x_;
  QuantizedWeights weights_;
  int64_t columns_;
  ProductDriver driver_;
  GroupedRows groups_;
  std::optional<Int8Rows> int8_rows_;
};

// No panel may lie in two groups.
bool takes_quant_grouped_matmul(const Graph& graph, const Node& node) {
  return QuantizedWeights::takes(graph, node) && is_integer(graph.dtype(node.inputs[1])) &&
         quantizer_of(node).group_size() % kGroupStep == 0 &&
         graph.dims(node.outputs[0])[1].constant() % kBlock == 0;
}

}  // namespace

extern constexpr TunedKernel kQuantGroupedMatMulKernel{
    .traits = {.name = "scaled_grouped_matmul", .weight_layout = quantized_panels},
    .takes = takes_quant_grouped_matmul,
    .bind = bind_as<BoundQuantGroupedMatMul>};

}  // namespace npurt::cpu
