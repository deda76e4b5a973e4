// QuantMatMul on panels of quantized weights. The rows are floats, or are first quantized or dequantized.
#include <algorithm>

#include "backends/cpu/gemm/int8_rows.h"
#include "backends/cpu/gemm/product_driver.h"
#include "backends/cpu/gemm/quantized_weights.h"
#include "backends/cpu/work_sharing.h"
#include "base/checked.h"
#include "formats/element.h"
#include "formats/quantized/quantize.h"
#include "fusion/layout/weight_layouts.h"
#include "graph/ops/quantized/quantized.h"
#include "graph/ops/quantized/scaled_ops.h"

namespace npurt::cpu {
namespace {

using namespace quantized;

// An `a` that is quantized already, as floats in the workspace. It is small beside the product.
class RestoredRows {
 public:
  static bool are_needed(const Graph& graph, const Node& node) {
    return graph.dtype(node.inputs[kA]) != DType::kF32 || node.input(kAScale) != kNoValue ||
           node.input(kAZeroPoint) != kNoValue;
  }

  RestoredRows(const PreparedStep& step, const BindContext& context)
      : values_(step, kA, context),
        scales_(step, kAScale, context),
        zero_points_(step, kAZeroPoint, context) {
    const Shape& sizes = values_.input.sizes;
    const Group& group = step.node().parameters.as<ScaleGroups>().a;
    const int64_t rows = group.rows.evaluate(context.symbols);
    const int64_t depths = group.columns.evaluate(context.symbols);
    depth_ = sizes.back();
    item_rows_ = sizes.size() > 1 ? sizes[sizes.size() - 2] : 1;
    group_rows_ = rows == 0 ? item_rows_ : rows;
    group_depth_ = depths == 0 ? depth_ : depths;
    row_scales_ = depths == 0 ? 1 : scales_.input.sizes.back();
    item_scales_ = scales_.count / (values_.count / (item_rows_ * depth_));
  }

  void restore(int64_t row, std::byte* const* buffers, std::byte* workspace) const {
    float* out = reinterpret_cast<float*>(workspace) + row * depth_;
    int64_t group = row / item_rows_ * item_scales_ + row % item_rows_ / group_rows_ * row_scales_;
    for (int64_t first = 0; first < depth_; first += group_depth_, ++group) {
      const double scale = scales_.at(buffers, group, 1);
      const double zero_point = zero_points_.at(buffers, group, 0);
      for (int64_t k = first; k < std::min(first + group_depth_, depth_); ++k)
        out[k] = static_cast<float>((values_.at(buffers, row * depth_ + k, 0) - zero_point) * scale);
    }
  }

 private:
  struct Operand {
    Operand(const PreparedStep& step, int index, const BindContext& context)
        : input(step.input(index, context)),
          dtype(input.buffer == kNoValue ? DType::kF32 : step.plan.graph.dtype(step.node().inputs[index])),
          count(element_count(input.sizes)) {}

    double at(std::byte* const* buffers, int64_t index, double absent) const {
      return input.buffer == kNoValue
                 ? absent
                 : load_double(dtype, buffers[input.buffer], input.offset + (count == 1 ? 0 : index));
    }

    BoundInput input;
    DType dtype;
    int64_t count;
  };

  Operand values_;
  Operand scales_;
  Operand zero_points_;
  int64_t depth_;
  int64_t item_rows_;
  int64_t group_rows_;
  int64_t group_depth_;
  int64_t row_scales_;
  int64_t item_scales_;
};

class BoundWeightOnlyMatMul : public BoundKernel {
 public:
  BoundWeightOnlyMatMul(const PreparedStep& step, const BindContext& context)
      : a_(step.input(kA, context)),
        weights_(step, context),
        rows_(element_count(a_.sizes) / weights_.depth),
        panels_(ceil_div(weights_.columns, kBlock)),
        epilogue_(*step.schedule, context.symbols, {rows_, panels_, false}),
        driver_(weights_.micro_kernel(row_dtype(step.node()), step.isa),
                {.rows = rows_, .depth = weights_.depth, .columns = weights_.columns}, context.threads) {
    if (row_dtype(step.node()) == DType::kI8)
      int8_rows_.emplace(rows_, quantizer_of(step.node()).group_size(), weights_, driver_.tile(), step.isa);
    if (RestoredRows::are_needed(step.plan.graph, step.node())) restored_.emplace(step, context);
    flops = driver_.flops();
    micro_kernel = weights_.micro_kernel(row_dtype(step.node()), step.isa).name;
    if (int8_rows_) workspace_bytes = int8_rows_->workspace_bytes();
    if (restored_) workspace_bytes = byte_size(DType::kF32, rows_ * weights_.depth);
    scratch_bytes = std::max(
        weights_.scratch_bytes() + epilogue_.scratch_bytes(driver_.block_rows(), driver_.block_panels()),
        int8_rows_ ? int8_rows_->scratch_bytes() : 0);
  }

  void run(const RunContext& context) override {
    if (int8_rows_ || restored_) {
      share(context, rows_, Workload::mapped(rows_ * weights_.depth), [&](int64_t row, std::byte* scratch) {
        if (int8_rows_) int8_rows_->quantize(a_.data(context.buffers), row, context.workspace, scratch);
        if (restored_) restored_->restore(row, context.buffers, context.workspace);
      });
    }
    driver_.run(context, [&](const Epilogue::Region& region, std::byte* scratch) {
      run_region(region, context, scratch);
    });
  }

 private:
  void run_region(const Epilogue::Region& region, const RunContext& context, std::byte* scratch) const {
    const auto* floats =
        restored_ ? context.workspace : reinterpret_cast<const std::byte*>(a_.data(context.buffers));
    const int64_t row_bytes = weights_.depth * int64_t{sizeof(float)};
    const ActivationRows rows =
        int8_rows_ ? int8_rows_->rows(context.workspace, region.first_row, region.rows)
                   : ActivationRows{floats + region.first_row * row_bytes, row_bytes, region.rows};
    std::byte* epilogue_scratch = scratch + weights_.scratch_bytes();
    const PanelOutput out = epilogue_.output(region, context.buffers, epilogue_scratch);
    const RegisterTile& tile = driver_.tile();
    for (int64_t i = 0; i < region.panels; ++i) {
      tile.weight_only_product(
          rows, weights_.panel(context.buffers, region.first_panel + i, i == 0, tile.level_offset, scratch),
          out.at(0, i));
    }
    epilogue_.finish(region, context.buffers, epilogue_scratch);
  }

  BoundInput a_;
  QuantizedWeights weights_;
  int64_t rows_;
  int64_t panels_;
  Epilogue epilogue_;
  ProductDriver driver_;
  std::optional<Int8Rows> int8_rows_;
  std::optional<RestoredRows> restored_;
};

bool takes_weight_only_matmul(const Graph& graph, const Node& node) {
  const Quantizer quantizer = quantizer_of(node);
  if (block_type(node.attributes) &&
      (quantizer.mode() != QuantMode::kPerGroup || quantizer.group_size() != kRunDepths))
    return false;
  const bool stays_float = quantizer.mode() == QuantMode::kNone;
  return node.input(kRotationFactors) == kNoValue &&
         (stays_float || graph.dtype(node.inputs[kA]) == DType::kF32) &&
         quantizer.group_size() % kGroupStep == 0 &&
         ((stays_float && node.input(kBZeroPoint) == kNoValue) || is_integer(graph.dtype(node.inputs[kB]))) &&
         QuantizedWeights::takes(graph, node);
}

}  // namespace

extern constexpr TunedKernel kWeightOnlyMatMulKernel{
    .traits = {.name = "scaled_matmul", .epilogue = true, .weight_layout = quantized_panels},
    .takes = takes_weight_only_matmul,
    .bind = bind_as<BoundWeightOnlyMatMul>,
    .is_shareable = always_shareable};

}  // namespace npurt::cpu
