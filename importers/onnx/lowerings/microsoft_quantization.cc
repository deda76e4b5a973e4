// The ops that ONNX Runtime's quantizer writes. Each is a float op between DequantizeLinear and
// QuantizeLinear.
#include "graph/compose/rearrange.h"
#include "importers/onnx/lowerings/quantization.h"

namespace npurt::onnx {
namespace {

// The operand at inputs `values`, `scale` and `zero_point`; kNoValue where it is left out. A vector of scales
// runs along the last axis.
ValueId real_input(Lowering& node, int values, int scale, int zero_point) {
  if (!node.has(values)) return kNoValue;
  return dequantized(node, node.input(values),
                     {node.cast(node.input(scale), DType::kF32), node.optional_input(zero_point)});
}

ValueId real_input(Lowering& node, int values) { return real_input(node, values, values + 1, values + 2); }

// The result's zero point follows its scale, and has the dtype of input `like` where it is left out.
void quantized_result(Lowering& node, ValueId y, int scale, int like = 0) {
  const ValueId zero_point =
      node.has(scale + 1) ? node.input(scale + 1) : node.scalar_like(node.input(like), 0);
  node.result(node.lower_as("QuantizeLinear", {y, node.input(scale), zero_point})[0]);
}

std::string_view float_op(const Lowering& node) {
  return node.op().substr(std::string_view("QLinear").size());
}

// Lowers `op` on `inputs`, whose first is an image that may have its channels last.
ValueId on_image(Lowering& node, std::string_view op, std::vector<ValueId> inputs, bool is_last,
                 int opset = kNewestOpset) {
  if (!is_last) return node.lower_as(op, std::move(inputs), {}, opset)[0];
  const int rank = node.rank(inputs[0]);
  node.require(rank >= 3, "an image needs three axes or more");
  inputs[0] = node.transpose(inputs[0], compose::channels_first_order(rank));
  return node.transpose(node.lower_as(op, std::move(inputs), {}, opset)[0],
                        compose::channels_last_order(rank));
}

void lower_unary(Lowering& node) {
  // Softmax flattens its axes before opset 13, but this op's default axis is always the last.
  const int opset = node.integer("opset", 13) < 13 && node.has_attribute("axis") ? 12 : 13;
  quantized_result(
      node, on_image(node, float_op(node), {real_input(node, 0)}, node.flag("channels_last"), opset), 3);
}

void lower_conv_in_either_order(Lowering& node) {
  node.require(node.has(0), "input 0 is missing");
  node.result(on_image(node, "QLinearConv", node.inputs(), node.flag("channels_last")));
}

void lower_nhwc_max_pool(Lowering& node) { node.result(on_image(node, "MaxPool", {node.input(0)}, true)); }

void lower_binary(Lowering& node) {
  quantized_result(node, node.add(float_op(node), {real_input(node, 0), real_input(node, 3)}), 6);
}

void lower_where(Lowering& node) {
  quantized_result(node, node.add("Where", {node.input(0), real_input(node, 1), real_input(node, 4)}), 7, 1);
}

void lower_quantized_concat(Lowering& node) {
  std::vector<ValueId> parts;
  for (int input = 2; input < node.input_count(); input += 3) parts.push_back(real_input(node, input));
  quantized_result(node, node.concat(std::move(parts), node.integer("axis")), 0, 2);
}

// `sums` is int32, and the scales broadcast against it.
ValueId scaled_sums(Lowering& node, ValueId sums, ValueId left_scale, ValueId right_scale) {
  const ValueId scale = node.cast(node.add("Mul", {left_scale, right_scale}), DType::kF32);
  return node.add("Mul", {node.cast(sums, DType::kF32), scale});
}

void lower_quantized_gemm(Lowering& node) {
  const auto operand = [&](int input, std::string_view transposed) {
    return node.flag(transposed) ? node.transpose(node.input(input), {1, 0}) : node.input(input);
  };
  ValueId sums = node.lower_as("MatMulInteger",
                               {operand(0, "transA"), operand(3, "transB"), node.input(2), node.input(5)})[0];
  if (node.has(6)) sums = node.add("Add", {sums, node.input(6)});
  const ValueId y =
      scaled_sums(node, sums, node.with_scalar("Mul", node.input(1), node.real("alpha", 1)), node.input(4));
  node.has(7) ? quantized_result(node, y, 7) : node.result(y);
}

// b is input 1, and the bias follows its zero point.
void product_to_float(Lowering& node, ValueId a, ValueId a_scale, ValueId a_zero_point, int b_scale,
                      int b_zero_point) {
  const ValueId sums =
      node.lower_as("MatMulInteger", {a, node.input(1), a_zero_point, node.optional_input(b_zero_point)})[0];
  const ValueId y = scaled_sums(node, sums, a_scale, node.input(b_scale));
  const ValueId cast = node.cast(y, node.dtype(a_scale));
  node.result(node.has(b_zero_point + 1) ? node.add("Add", {cast, node.input(b_zero_point + 1)}) : cast);
}

void lower_matmul_integer_to_float(Lowering& node) {
  product_to_float(node, node.input(0), node.input(2), node.optional_input(4), 3, 5);
}

void lower_dynamic_quantize_matmul(Lowering& node) {
  const DynamicBytes a = quantize_dynamically(node, node.input(0));
  product_to_float(node, a.values, a.scale, a.zero_point, 2, 3);
}

void lower_quantized_attention(Lowering& node) {
  const std::vector<ValueId> operands{real_input(node, 0, 3, 6), real_input(node, 1, 4, 7), node.input(2),
                                      node.optional_input(5), node.optional_input(8)};
  node.set_outputs(node.lower_as("Attention", operands, kMicrosoftDomain));
}

void lower_quantized_embedding(Lowering& node) {
  std::vector<ValueId> operands{node.input(0), node.optional_input(1)};
  for (int table = 0; table < 5; ++table)
    operands.push_back(real_input(node, 2 + table, 8 + table, 13 + table));
  operands.push_back(node.optional_input(7));
  node.set_outputs(node.lower_as("EmbedLayerNormalization", operands, kMicrosoftDomain));
}

// The weights are transposed, with a scale for each direction or for each of its columns.
void lower_lstm(Lowering& node) {
  const auto weight = [&](int values, int scale) {
    const ValueId bytes = node.transpose(node.input(values), {0, 2, 1});
    const ValueId scales = node.reshape_to(node.cast(node.input(scale), DType::kF32), {-1});
    const ValueId rows = node.reshape(bytes, node.concat({node.shape(scales), node.list({-1})}));
    const ValueId reals = dequantized(node, rows, {scales, node.reshape_to(node.input(scale + 1), {-1}), 0});
    return node.reshape(reals, node.shape(bytes));
  };
  std::vector<ValueId> operands{node.input(0), weight(1, 8), weight(2, 10)};
  for (int input = 3; input < 8; ++input) operands.push_back(node.optional_input(input));
  node.set_outputs(node.lower_as("LSTM", operands));
}

void lower_as_standard(Lowering& node) { node.set_outputs(node.lower_as(node.op(), node.inputs())); }

}  // namespace

std::vector<LoweringDef> microsoft_quantization_lowerings() {
  std::vector<LoweringDef> lowerings{
      {"DequantizeLinear", "axis", lower_as_standard},
      {"DynamicQuantizeLSTM",
       "activation_alpha activation_beta activations clip direction hidden_size input_forget", lower_lstm,
       "Only the weights are quantised, so results are nearer the float model's than ONNX Runtime's."},
      {"DynamicQuantizeMatMul", "", lower_dynamic_quantize_matmul},
      {"MatMulIntegerToFloat", "", lower_matmul_integer_to_float},
      {"NhwcMaxPool", "auto_pad ceil_mode dilations kernel_shape pads strides", lower_nhwc_max_pool},
      {"QAttention", "do_rotary mask_filter_value num_heads past_present_share_buffer scale unidirectional",
       lower_quantized_attention, "As for Attention."},
      {"QEmbedLayerNormalization", "epsilon", lower_quantized_embedding},
      {"QGemm", "alpha transA transB", lower_quantized_gemm},
      {"QLinearAdd", "", lower_binary},
      {"QLinearAveragePool", "auto_pad ceil_mode channels_last count_include_pad kernel_shape pads strides",
       lower_unary,
       "As in AveragePool, count_include_pad leaves out what overhangs the padding, which ONNX Runtime "
       "counts here."},
      {"QLinearConcat", "axis", lower_quantized_concat},
      {"QLinearConv", "auto_pad channels_last dilations group kernel_shape pads strides",
       lower_conv_in_either_order},
      {"QLinearGlobalAveragePool", "channels_last", lower_unary},
      {"QLinearLeakyRelu", "alpha", lower_unary},
      {"QLinearMul", "", lower_binary},
      {"QLinearSigmoid", "", lower_unary},
      {"QLinearSoftmax", "axis opset", lower_unary},
      {"QLinearWhere", "", lower_where},
      {"QuantizeLinear", "axis", lower_as_standard},
  };
  for (LoweringDef& def : lowerings) def.domain = kMicrosoftDomain;
  return lowerings;
}

}  // namespace npurt::onnx
