#include "backends/cuda/products/quantized_weights.h"

#include <algorithm>

#include "backends/simt/walk.h"
#include "base/checked.h"
#include "formats/quantized/blocks.h"
#include "fusion/layout/quantized_layout.h"
#include "graph/ops/quantized/quantized.h"
#include "graph/ops/quantized/scaled_ops.h"

namespace npurt::cuda {
namespace {

using namespace quantized;

// Offsets within a panel are 32 bits wide.
constexpr int64_t kMaxDepth = int64_t{1} << 24;

std::optional<WeightFormat> format_of_values(DType dtype) {
  if (dtype == DType::kI8 || dtype == DType::kU8) return WeightFormat::kInt8;
  if (dtype == DType::kI4 || dtype == DType::kU4) return WeightFormat::kInt4;
  if (dtype == DType::kF4E2M1) return WeightFormat::kFloat4;
  if (dtype == DType::kF8E4M3FN) return WeightFormat::kE4M3;
  return dtype == DType::kF8E5M2 ? std::optional(WeightFormat::kE5M2) : std::nullopt;
}

std::optional<GroupNumbers::Type> type_of_numbers(DType dtype) {
  using Type = GroupNumbers::Type;
  if (dtype == DType::kF32) return Type::kF32;
  if (dtype == DType::kF16) return Type::kF16;
  if (dtype == DType::kBF16) return Type::kBF16;
  if (dtype == DType::kF8E8M0) return Type::kE8M0;
  if (dtype == DType::kI4 || dtype == DType::kI8 || dtype == DType::kI32) return Type::kSigned;
  return dtype == DType::kU4 || dtype == DType::kU8 ? std::optional(Type::kUnsigned) : std::nullopt;
}

int64_t panel_elements(const Operand& panels) { return element_count(std::span(panels.sizes).subspan(1)); }

std::optional<Place> bind_numbers(const StepLaunches& step, int input, GroupNumbers& numbers) {
  if (step.node().input(input) == kNoValue) return std::nullopt;
  const Operand operand = step.input(input);
  numbers = {.type = type_of_numbers(operand.place.dtype).value(),
             .bits = dtype_bits(operand.place.dtype),
             .panel_stride = element_count(step.base_sizes(input)) == 1 ? 0 : panel_elements(operand)};
  return operand.place;
}

}  // namespace

Refusal unless_quantized_weights(const Graph& graph, const Node& node) {
  const std::optional<Shape> sizes = constant_shape(graph.dims(node.inputs[kB]));
  if (!sizes) return "on weights of open sizes";
  const std::optional<BlockType> blocks = block_type(node.attributes);
  if ((blocks ? (*sizes)[1] * format_of(*blocks).depth() : (*sizes)[0]) > kMaxDepth ||
      (*sizes)[1] > INT32_MAX / 2)
    return "on weights so large";
  if (blocks) return "";
  const DType dtype = graph.dtype(node.inputs[kB]);
  if (!format_of_values(dtype)) return fmt::format("on scaled weights of {}", dtype_name(dtype));
  for (const int input : {kBScale, kBZeroPoint}) {
    if (node.input(input) != kNoValue && !type_of_numbers(graph.dtype(node.inputs[input])))
      return fmt::format("with scales or zero points of {}", dtype_name(graph.dtype(node.inputs[input])));
  }
  if (is_float(dtype) && node.input(kBZeroPoint) != kNoValue) return "on floats with zero points";
  const auto& [group, across] = node.parameters.as<ScaleGroups>().b;
  const bool is_per_column = across == 1 || (*sizes)[1] == 1;
  if (!is_per_column && (across != 0 || group != 0)) return "with scales that only some columns share";
  return group.is_constant() && group.constant() % 8 == 0 ? "" : "with groups that are no multiple of 8";
}

std::optional<WeightLayout> narrow_weight_panels(const Node& node, size_t input, DType dtype, int rank) {
  return input == kB && dtype_bits(dtype) > 8 ? std::nullopt : quantized_panels(node, input, dtype, rank);
}

StoredWeights BoundWeights::at(const RunContext& context) const {
  StoredWeights found = weights;
  found.values = as_chars(values.start(context));
  found.scales.data = as_chars(start_of(scales, context));
  found.zero_points.data = as_chars(start_of(zero_points, context));
  return found;
}

BoundWeights bind_quantized_weights(const StepLaunches& step) {
  const Node& node = step.node();
  const Operand values = step.input(kB);
  const Shape sizes = step.base_sizes(kB);
  const DType dtype = values.place.dtype;
  BoundWeights bound{.weights = {.panel_bytes = byte_size(dtype, panel_elements(values))},
                     .values = values.place};
  StoredWeights& weights = bound.weights;
  if (const std::optional<BlockType> blocks = block_type(node.attributes)) {
    weights.format = static_cast<WeightFormat>(*blocks);
    weights.depth = static_cast<int>(sizes[1] * format_of(*blocks).depth());
    weights.columns = static_cast<int>(node.attributes.integer("columns"));
    weights.group = simt::make_divisor(kRunLength);
    return bound;
  }
  weights.format = format_of_values(dtype).value();
  weights.depth = static_cast<int>(sizes[0]);
  weights.columns = static_cast<int>(sizes[1]);
  weights.is_unsigned = dtype == DType::kU8 || dtype == DType::kU4;
  const int64_t group = node.parameters.as<ScaleGroups>().b.rows.constant();
  weights.group =
      simt::make_divisor(group == 0 || group >= sizes[0] ? round_up(sizes[0], kRunLength) : group);
  bound.scales = bind_numbers(step, kBScale, weights.scales);
  bound.zero_points = bind_numbers(step, kBZeroPoint, weights.zero_points);
  return bound;
}

}  // namespace npurt::cuda
