#include "backends/cpu/gemm/quantized_weights.h"

#include <algorithm>

#include "base/checked.h"
#include "formats/element.h"
#include "fusion/layout/weight_layouts.h"
#include "graph/ops/quantized/quantized.h"
#include "graph/ops/quantized/scaled_ops.h"

namespace npurt::cpu {
namespace {

using namespace quantized;

int64_t panel_bytes_of(const BoundInput& input, DType dtype) {
  return byte_size(dtype, element_count(std::span(input.sizes).subspan(1)));
}

QuantizedWeights::Numbers numbers_of(const PreparedStep& step, const BindContext& context, int input,
                                     float absent) {
  const ValueId value = step.node().input(input);
  if (value == kNoValue) return {.absent = absent};
  QuantizedWeights::Numbers numbers{step.input(input, context), step.plan.graph.dtype(value)};
  if (product(step.plan.base_dims(value)) != 1)
    numbers.panel_bytes = panel_bytes_of(numbers.input, numbers.dtype);
  return numbers;
}

int64_t size_of_b(const PreparedStep& step, int axis) {
  return step.plan.base_dims(step.node().inputs[kB])[axis].constant();
}

int64_t group_depth(const Node& node, int64_t depth) {
  const Dim& group = node.parameters.as<ScaleGroups>().b.rows;
  return group == 0 ? depth : group.constant();
}

}  // namespace

bool QuantizedWeights::takes(const Graph& graph, const Node& node) {
  for (const int input : {kB, kBScale, kBZeroPoint}) {
    if (node.input(input) != kNoValue && !constant_shape(graph.dims(node.inputs[input]))) return false;
  }
  if (block_type(node.attributes)) return true;
  const auto& [group, across] = node.parameters.as<ScaleGroups>().b;
  const bool is_per_column = across == 1 || graph.dims(node.inputs[kB])[1] == 1;
  const bool is_single = across == 0 && group == 0;
  return (is_per_column || is_single) && group.is_constant() && group.constant() % kGroupStep == 0 &&
         weight_only_micro_kernel(DType::kF32, graph.dtype(node.inputs[kB]), Isa::kBaseline);
}

QuantizedWeights::QuantizedWeights(const PreparedStep& step, const BindContext& context)
    : dtype(step.plan.graph.dtype(step.node().inputs[kB])),
      blocks(block_type(step.node().attributes)),
      depth(blocks ? size_of_b(step, 1) * format_of(*blocks).depth() : size_of_b(step, 0)),
      columns(blocks ? step.node().attributes.integer("columns") : size_of_b(step, 1)),
      group(group_depth(step.node(), depth)),
      panel_bytes(panel_bytes_of(step.input(kB, context), dtype)),
      scales(numbers_of(step, context, kBScale, 1)),
      zero_points(numbers_of(step, context, kBZeroPoint, 0)),
      values_(step.input(kB, context)),
      offset_bytes_(byte_size(dtype, values_.offset)),
      groups_(ceil_div(depth, group)),
      widen_(widen_numbers(step.isa)) {}

MicroKernel QuantizedWeights::micro_kernel(DType rows, Isa isa) const {
  return blocks ? block_micro_kernel(*blocks, isa) : weight_only_micro_kernel(rows, dtype, isa).value();
}

const std::byte* QuantizedWeights::Numbers::data(std::byte* const* buffers, int64_t panel) const {
  return buffers[input.buffer] + (input.offset == 0 ? 0 : byte_size(dtype, input.offset)) +
         panel * panel_bytes;
}

float QuantizedWeights::Numbers::at(std::byte* const* buffers, int64_t group, int64_t column) const {
  if (input.buffer == kNoValue) return absent;
  const int64_t index = panel_bytes == 0 ? 0 : group * kBlock + column % kBlock;
  return static_cast<float>(load_double(dtype, data(buffers, column / kBlock), index));
}

int64_t QuantizedWeights::scratch_bytes() const { return 2 * groups_ * kBlock * int64_t{sizeof(float)}; }

QuantizedPanel QuantizedWeights::panel(std::byte* const* buffers, int64_t index, bool is_first,
                                       float level_offset, std::byte* scratch) const {
  if (blocks) return {values(buffers, index), panel_bytes, depth};
  const auto prepare = [&](const Numbers& numbers, float offset, float* out) {
    if (numbers.panel_bytes == 0) {
      if (is_first) std::fill_n(out, kBlock, numbers.at(buffers, 0, 0) + offset);
      return out;
    }
    const std::byte* data = numbers.data(buffers, index);
    for (int64_t line = 0; line < numbers.panel_bytes; line += 64)
      __builtin_prefetch(data + numbers.panel_bytes + line);
    widen_(numbers.dtype, data, groups_ * kBlock, offset, out);
    return out;
  };
  auto* floats = reinterpret_cast<float*>(scratch);
  return {values(buffers, index),
          panel_bytes,
          depth,
          group,
          prepare(scales, 0, floats),
          prepare(zero_points, level_offset, floats + groups_ * kBlock),
          zero_points.panel_bytes == 0 ? 0 : kBlock};
}

}  // namespace npurt::cpu
