#include "importers/tflite/quantization.h"

#include <algorithm>

#include "formats/element.h"

namespace npurt::tflite {
namespace {

struct LinearOperands {
  std::vector<ValueId> inputs;
  Attributes attributes;
};

// A matrix with a scale for each block of a row. Scales and zero points are tensors of their own.
LinearOperands in_blocks(compose::Composer& graph, Subgraph& subgraph,
                         const fb::BlockwiseQuantization& blocks, ValueId x, const Shape& order) {
  if (graph.known_rank(x) != 2 || !std::ranges::is_sorted(order) || count_of(blocks.block_shape()) > 0)
    graph.refuse("quantization in blocks is supported only along the rows of a matrix");
  const auto matrix = [&](int index) {
    const Operand operand = subgraph.find(index);
    graph.require(operand.value != kNoValue, "a block's scale is a resource");
    return graph.reshape_to(in_file_order(subgraph.draft(), operand).value, {graph.fixed_size(x, 0), -1});
  };
  return {{x, graph.cast(matrix(blocks.scales()), DType::kF32),
           blocks.zero_points() < 0 ? kNoValue : matrix(blocks.zero_points())},
          {{"axis", int64_t{1}}, {"block_size", int64_t{blocks.block_size()}}}};
}

LinearOperands linear_operands(compose::Composer& graph, Subgraph& subgraph, const fb::Tensor& tensor,
                               ValueId x, const Shape& order) {
  const fb::Quantization& saved = *tensor.quantization();
  if (const auto* blocks = saved.details_as_BlockwiseQuantization())
    return in_blocks(graph, subgraph, *blocks, x, order);
  if (saved.details_type() != fb::QuantizationDetails::NONE)
    graph.refuse(
        "this kind of quantization is not supported; export with a scale for each tensor or channel");
  ModelReader& reader = subgraph.state().reader;
  const std::vector<double> scales = reader.numbers<double>(saved.scale());
  Shape zero_points = reader.numbers(saved.zero_point());
  if (std::ranges::adjacent_find(zero_points, std::not_equal_to()) == zero_points.end())
    zero_points.resize(1);
  const auto sizes = [](const auto& numbers) {
    return numbers.size() == 1 ? Shape{} : Shape{std::ssize(numbers)};
  };
  // int4 weights have zero points too, and nothing computes in that type.
  const DType stored = dtype_bits(dtype_of(tensor)) < 8 ? DType::kI8 : dtype_of(tensor);
  const Tensor shifts = from_ints(stored, sizes(zero_points), zero_points);
  graph.require(to_ints(shifts) == zero_points, "a zero point is outside the range of {}",
                dtype_name(stored));
  LinearOperands operands{{x, graph.constant(from_doubles(DType::kF32, sizes(scales), scales)),
                           zero_points == Shape{0} ? kNoValue : graph.constant(shifts)}};
  if (scales.size() == 1) return operands;
  // Converters have named the last axis of a filter for its bias too.
  const int64_t axis = count_of(tensor.shape()) == 1 ? 0 : saved.axis();
  operands.attributes.set("axis",
                          order.empty() ? axis : int64_t{std::ranges::find(order, axis) - order.begin()});
  return operands;
}

}  // namespace

ValueId dequantized(compose::Composer& graph, Subgraph& subgraph, const fb::Tensor& tensor, ValueId stored,
                    const Shape& order) {
  LinearOperands operands = linear_operands(graph, subgraph, tensor, stored, order);
  return graph.add("Dequantize", std::move(operands.inputs), std::move(operands.attributes));
}

ValueId quantized(compose::Composer& graph, Subgraph& subgraph, const fb::Tensor& tensor, ValueId reals,
                  const Shape& order) {
  LinearOperands operands = linear_operands(graph, subgraph, tensor, graph.cast(reals, DType::kF32), order);
  operands.attributes.set("to", static_cast<int64_t>(dtype_of(tensor)));
  return graph.add("Quantize", std::move(operands.inputs), std::move(operands.attributes));
}

bool has_one_scale(const fb::Tensor& tensor) {
  return !is_quantized(tensor) || (tensor.quantization()->details_type() == fb::QuantizationDetails::NONE &&
                                   count_of(tensor.quantization()->scale()) == 1);
}

}  // namespace npurt::tflite
