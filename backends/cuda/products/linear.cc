// The ops on matrices: which kernel takes a product, and the lookup in a quantized table.
#include <algorithm>
#include <bit>

#include "backends/cuda/products/product_launches.h"
#include "backends/cuda/status.h"
#include "formats/quantized/quantize.h"
#include "fusion/internal_ops.h"
#include "graph/half_precision.h"
#include "graph/ops/quantized/quantized.h"
#include "graph/ops/quantized/scaled_ops.h"
#include "graph/ops/tensor/indexing.h"

namespace npurt::cuda {
namespace {

using namespace quantized;

constexpr int64_t kLargestInt8Group = 256;

// As RowSource has it.
int64_t int8_group(const Node& node, int64_t depth) {
  if (node.attributes.find("activations") == nullptr) return 0;
  const Quantizer quantizer = activation_quantizer(node.attributes);
  if (quantizer.mode() == QuantMode::kNone) return 0;
  return quantizer.group_size() == 0 || quantizer.group_size() >= depth ? RowSource::kWholeRow
                                                                        : quantizer.group_size();
}

bool is_plain_float(DType dtype) { return dtype == DType::kF32 || is_half(dtype); }

BoundRows bind_rows(StepLaunches& step) {
  const Node& node = step.node();
  BoundRows rows(step, step.input(kA));
  if (node.attributes.find("epsilon") != nullptr)
    rows.source.epsilon = static_cast<float>(node.attributes.real("epsilon"));
  rows.source.int8_group = static_cast<int>(int8_group(node, rows.source.depth));
  const auto vector = [&](int input) -> std::optional<Place> {
    if (node.input(input) == kNoValue) return std::nullopt;
    return step.make_dense(step.input(input), DType::kF32).place;
  };
  rows.factors = vector(kRowFactorsInput);
  rows.rotation = vector(kRotationFactors);
  return rows;
}

ResultRows bind_gate(const StepLaunches& step) {
  ResultRows result{.columns = static_cast<int>(step.result_sizes().back())};
  const Attributes& attributes = step.node().attributes;
  if (attributes.find("gate") == nullptr) return result;
  result.gate =
      static_cast<Gate>(std::ranges::find(kGateActivations, attributes.text("gate")) - kGateActivations);
  result.gate_half = static_cast<int>(attributes.integer("gate_half"));
  return result;
}

// As a matrix [K, N] in the workspace.
Operand add_widened(StepLaunches& step, const BoundWeights& weights, DType dtype) {
  Operand matrix = step.workspace.add(dtype, {weights.weights.columns, weights.weights.depth});
  step.add([=, target = matrix.place](const RunContext& context, CudaQueue& queue) {
    check(widen_weights(weights.at(context), simt::type_of(dtype), as_chars(target.start(context)),
                        queue.stream()),
          "widen weights");
  });
  std::ranges::reverse(matrix.sizes);
  std::ranges::reverse(matrix.place.strides);
  return matrix;
}

Operand add_prepared(StepLaunches& step, const BoundRows& rows, DType dtype) {
  if (!rows.changes_rows()) return rows.matrix;
  Operand prepared = step.workspace.add(dtype, rows.matrix.sizes);
  step.add([=, target = prepared.place](const RunContext& context, CudaQueue& queue) {
    check(
        prepare_rows(rows.at(context), simt::type_of(dtype), as_chars(target.start(context)), queue.stream()),
        "prepare a product's rows");
  });
  return prepared;
}

void bind_linear(StepLaunches& step) {
  const DType dtype = storage_dtype(step.queue().precision());
  const BoundRows rows = bind_rows(step);
  const ResultRows gate = bind_gate(step);
  Operand matrix = step.input(kB);
  const bool is_quantized = !is_plain_float(matrix.place.dtype);
  const std::optional<BoundWeights> weights =
      is_quantized ? bind_quantized_weights(step) : as_half_weights(matrix);
  if (weights && add_few_rows(step, rows, dtype, *weights, gate)) return;

  if (is_quantized) matrix = add_widened(step, weights.value(), dtype);
  const Shape sizes{rows.source.rows, matrix.sizes[1]};
  LibraryProduct product(step, dtype, add_prepared(step, rows, dtype), matrix, sizes);
  if (gate.gate == Gate::kNone) return product.add_with_epilogue();
  const Place sums = product.add_bare(dtype).place;
  step.add_with_epilogue(BoundResult::kAbilities, [&](const simt::SplitEpilogue& split) {
    step.add([=, result = BoundResult{gate, split}](const RunContext& context, CudaQueue& queue) {
      check(apply_gate({as_chars(sums.start(context)), simt::type_of(dtype)}, sizes[0], result.at(context),
                       queue.stream()),
            "launch a gate");
    });
    return true;
  });
}

void bind_linear_and_count(StepLaunches& step) {
  bind_linear(step);
  const int64_t halves = step.node().attributes.find("gate") != nullptr ? 2 : 1;
  step.flops = 2 * halves * element_count(step.result_sizes()) * step.input(kA).sizes.back();
}

void bind_matmul(StepLaunches& step) {
  const Operand left = step.input(0);
  const Operand right = step.input(1);
  const Shape result = step.result_sizes();
  const DType dtype = step.product_dtype();
  step.flops = 2 * element_count(result) * left.sizes.back();
  const std::optional<BoundWeights> weights =
      right.place.dtype == dtype ? as_half_weights(right) : std::nullopt;
  if (weights && element_count(result) <= 16 * result.back() &&
      add_few_rows(step, BoundRows(step, left), dtype, *weights, {.columns = weights->weights.columns}))
    return;
  LibraryProduct(step, dtype, left, right, result).add_with_epilogue();
}

void bind_quantized_gather(StepLaunches& step) {
  const Operand indices = step.input(kIndices);
  ColumnPicks picks{.count = element_count(indices.sizes),
                    .has_wide_indices = indices.place.dtype == DType::kI64,
                    .wraps_negative_indices = wraps_negative_indices(step.node().attributes),
                    .fault = step.queue().fault()};
  step.add([=, weights = bind_quantized_weights(step), label = node_label(step.node()),
            result = step.node().outputs[0]](const RunContext& context, CudaQueue& queue) mutable {
    picks.indices = as_chars(indices.place.start(context));
    picks.node = label.c_str();
    check(gather_columns(weights.at(context), picks, as_chars(context.device_buffers[result].address()),
                         queue.stream()),
          "launch a gather");
  });
}

Refusal unless_library() {
  return cublas_problem().empty() ? "" : fmt::format("without cuBLASLt ({})", cublas_problem());
}

Refusal unless_matmul(const Graph& graph, const Node& node) {
  return unless_library().empty() ? unless_floats(graph, node) : unless_library();
}

Refusal unless_linear(const Graph& graph, const Node& node) {
  if (!unless_library().empty()) return unless_library();
  if (graph.dtype(node.inputs[kA]) != DType::kF32 || node.input(kAScale) != kNoValue ||
      node.input(kAZeroPoint) != kNoValue)
    return "on rows that are quantized already";
  if (node.attributes.find("epsilon") != nullptr && !(node.attributes.real("epsilon") >= 0))
    return "with such a norm";
  const std::optional<Shape> sizes = constant_shape(graph.dims(node.inputs[kB]));
  const Dim depth = graph.dims(node.inputs[kA]).back();
  if (!sizes || std::ranges::max(*sizes) > INT32_MAX / 64) return "on weights of open or vast sizes";
  const int64_t group = int8_group(node, depth.is_constant() ? depth.constant() : INT64_MAX);
  if (group > 0 &&
      (group < 8 || group > kLargestInt8Group || !std::has_single_bit(static_cast<uint64_t>(group))))
    return fmt::format("with activations in groups of {}", group);
  const bool has_numbers = node.input(kBScale) != kNoValue || node.input(kBZeroPoint) != kNoValue;
  return is_plain_float(graph.dtype(node.inputs[kB])) && !has_numbers ? ""
                                                                      : unless_quantized_weights(graph, node);
}

// The planner has made a Linear of each that the device takes, so this only tells why not.
Refusal why_not_linear(const Graph& graph, const Node& node) {
  const Refusal refusal = unless_linear(graph, node);
  return refusal.empty() ? "in this form" : refusal;
}

Refusal unless_quantized_gather(const Graph& graph, const Node& node) {
  const DType indices = graph.dtype(node.inputs[kIndices]);
  if (indices != DType::kI64 && indices != DType::kI32) return fmt::format("by {}", dtype_name(indices));
  return unless_quantized_weights(graph, node);
}

constexpr OpKernel kKernels[]{
    {"MatMul", unless_matmul, on_strides("matmul", 2), bind_matmul, warm_up_cublas},
    {"Linear",
     unless_linear,
     {.name = "linear",
      .strided_inputs = true,
      .epilogue = true,
      .weight_layout = narrow_weight_panels,
      .factors = 1},
     bind_linear_and_count,
     warm_up_cublas},
    {.op = "QuantMatMul",
     .refusal = why_not_linear,
     .is_for = [](const Node& node) { return !has_int32_sums(node); }},
    {.op = "QuantGather",
     .refusal = unless_quantized_gather,
     .traits = {.name = "scaled_gather", .weight_layout = narrow_weight_panels},
     .bind = bind_quantized_gather,
     .names_node = true},
};

}  // namespace

OpKernels product_kernels() { return kKernels; }

}  // namespace npurt::cuda
