// Matrix products and embedding tables.
#include "importers/tflite/lowerings/products.h"

#include <algorithm>
#include <numeric>

#include "formats/element.h"
#include "graph/compose/along_axes.h"
#include "graph/compose/expectations.h"
#include "importers/tflite/quantization.h"

namespace npurt::tflite {
namespace {

ValueId scales_of(Lowering& node, int input) {
  const fb::Tensor& tensor = node.input_tensor(input);
  node.require(is_quantized(tensor), "input {} has no scale", input);
  const std::vector<double> scales = node.reader().numbers<double>(tensor.quantization()->scale());
  return node.constant(from_doubles(DType::kF32, {std::ssize(scales)}, scales));
}

// Unless it keeps its axes, the input is cut into rows as long as the weights'.
void lower_fully_connected(Lowering& node) {
  const auto& options = node.options<fb::FullyConnected>();
  if (options.weights_format() != 0)
    node.refuse("shuffled weights are not supported; convert the model again");
  node.require(node.input_rank(1) == 2, "the weights must be a matrix");
  node.require(has_one_scale(node.input_tensor(0)), "the input must have a single scale");
  const ValueId w = node.widen(node.weights(1));
  ValueId x = node.input(0);
  if (!options.keep_num_dims() && !(node.known_rank(x) == 2 && same_size(node, x, 1, w, 1)))
    x = node.reshape(x, node.concat({node.list({-1}), node.size_list(w, 1)}));
  const ValueId sums = node.add("MatMul", {node.widen(node.dequantize(0, x)), node.transpose(w, {1, 0})});
  node.result(activate(node, options.activation(), node.shifted(sums, real_bias(node, 2, 0, 1))));
}

void lower_batch_matmul(Lowering& node) {
  const auto operand = [&](int input, bool is_transposed) {
    if (!is_transposed) return node.weights(input);
    Shape order(node.input_rank(input));
    node.require(order.size() >= 2, "input {} must have two axes or more", input);
    std::iota(order.begin(), order.end(), 0);
    std::iter_swap(order.end() - 2, order.end() - 1);
    return node.weights(input, order);
  };
  const auto& options = node.options<fb::BatchMatMul>();
  const DType result = dtype_of(node.output_tensor());
  if (result == DType::kI32 && (is_quantized(node.input_tensor(0)) || is_quantized(node.input_tensor(1))))
    node.refuse("quantized operands with an int32 result are not supported");
  // Plain integers are summed at the result's width.
  const auto widened = [&](ValueId x) { return is_integer(node.dtype(x)) ? node.cast(x, result) : x; };
  node.result(node.add(
      "MatMul", {widened(operand(0, options.transposes_x())), widened(operand(1, options.transposes_y()))}));
}

// Only the rows that are looked up are dequantized.
void lower_embedding_lookup(Lowering& node) {
  const fb::Tensor& table = node.input_tensor(1);
  const ValueId ids = node.input(0);
  const auto rows_of = [&](ValueId all) { return compose::look_up(node, all, ids); };
  if (!is_float(dtype_of(node.output_tensor()))) return node.result(rows_of(node.stored_weights(1)));
  if (has_one_scale(table)) return node.result(node.dequantize(1, rows_of(node.stored_weights(1))));
  const fb::Quantization& quantization = *table.quantization();
  const Shape zero_points = node.reader().numbers(quantization.zero_point());
  if (quantization.details_type() != fb::QuantizationDetails::NONE || quantization.axis() != 0 ||
      std::ranges::count(zero_points, 0) != std::ssize(zero_points))
    return node.result(rows_of(node.weights(1)));
  const ValueId rows = node.cast(rows_of(node.stored_weights(1)), DType::kF32);
  node.result(node.add("Mul", {rows, along_axis(node, rows_of(scales_of(node, 1)), rows, 0)}));
}

}  // namespace

ValueId real_bias(Lowering& node, int bias, int activations, int weights) {
  if (!node.has(bias)) return kNoValue;
  const ValueId stored = node.input(bias);
  const ValueId numbers =
      node.cast(node.known_rank(stored) == 1 ? stored : node.reshape_to(stored, {-1}), DType::kF32);
  if (is_float(node.dtype(stored))) return numbers;
  return node.add("Mul",
                  {numbers, node.add("Mul", {scales_of(node, activations), scales_of(node, weights)})});
}

std::vector<LoweringDef> product_lowerings() {
  return {
      {.op = "BATCH_MATMUL", .lower = lower_batch_matmul, .limits = "No int32 result of quantized operands."},
      {"EMBEDDING_LOOKUP", lower_embedding_lookup},
      {.op = "FULLY_CONNECTED", .lower = lower_fully_connected, .limits = "No shuffled weights."},
  };
}

}  // namespace npurt::tflite
