// Ops that compute each element by itself.
#include <algorithm>
#include <cmath>

#include <numbers>

#include "graph/compose/activations.h"
#include "importers/tflite/lowering.h"

namespace npurt::tflite {
namespace {

std::vector<ValueId> real_inputs(Lowering& node, int count) {
  node.follow_layout(0, count);
  std::vector<ValueId> values;
  for (int input = 0; input < count; ++input) values.push_back(node.real(input));
  return values;
}

template <int kInputs>
void lower_as_core_op(Lowering& node) {
  node.result(node.add(node.core_op(), real_inputs(node, kInputs)));
}

// LiteRT ignores their scales.
template <int kInputs>
void lower_on_stored(Lowering& node) {
  node.follow_layout(0, kInputs);
  std::vector<ValueId> operands;
  for (int input = 0; input < kInputs; ++input) operands.push_back(node.data(input));
  node.result(node.add(node.core_op(), std::move(operands)));
}

template <typename Options>
void lower_arithmetic(Lowering& node) {
  node.result(
      activate(node, node.options<Options>().activation(), node.add(node.core_op(), real_inputs(node, 2))));
}

template <auto kFormula>
void lower_unary(Lowering& node) {
  node.result(kFormula(node, real_inputs(node, 1)[0]));
}

template <auto kFormula>
void lower_binary(Lowering& node) {
  const std::vector<ValueId> operands = real_inputs(node, 2);
  node.result(kFormula(node, operands[0], operands[1]));
}

template <fb::Activation kActivation>
ValueId activated(Lowering& node, ValueId x) {
  return activate(node, kActivation, x);
}

ValueId square(Lowering& node, ValueId x) { return node.add("Mul", {x, x}); }
ValueId inverse_root(Lowering& node, ValueId x) { return node.add("Reciprocal", {node.add("Sqrt", {x})}); }
ValueId from_0_to_1(Lowering& node, ValueId x) {
  return node.with_scalar("Min", node.with_scalar("Max", x, 0), 1);
}
ValueId plain_elu(Lowering& node, ValueId x) { return compose::elu(node, x, kNoValue, kNoValue, kNoValue); }
ValueId zeros_like(Lowering& node, ValueId x) {
  return node.add("Expand", {node.scalar_like(x, 0), node.shape(x)});
}

ValueId gelu(Lowering& node, ValueId x) {
  return node.add(node.options<fb::Gelu>().approximate() ? "GeluTanh" : "Gelu", {x});
}

ValueId leaky(Lowering& node, ValueId x) {
  return compose::leaky_relu(node, x, node.scalar_like(x, node.options<fb::LeakyRelu>().alpha()));
}

// The range is nudged so that 0 is one of its levels. Halves round away from 0.
ValueId fake_quantized(Lowering& node, ValueId x) {
  const auto& options = node.options<fb::FakeQuant>();
  node.require(options.num_bits() >= 2 && options.num_bits() <= 16 && options.min() < options.max(),
               "it needs 2 to 16 bits and a range");
  if (options.narrow_range()) node.refuse("narrow_range is for weights, which the converter folds");
  const auto top = static_cast<float>((1 << options.num_bits()) - 1);
  const float step = (options.max() - options.min()) / top;
  const float zero_level = std::round(std::clamp(-options.min() / step, 0.0F, top));
  const float low = -zero_level * step;
  const ValueId inside = node.with_scalar("Min", node.with_scalar("Max", x, low), (top - zero_level) * step);
  const ValueId levels = node.with_scalar("Mul", node.with_scalar("Sub", inside, low), 1 / step);
  const ValueId rounded = node.add("Floor", {node.with_scalar("Add", levels, 0.5)});
  return node.with_scalar("Add", node.with_scalar("Mul", rounded, step), low);
}

ValueId differs(Lowering& node, ValueId a, ValueId b) { return node.add("Not", {node.add("Equal", {a, b})}); }
ValueId squared_difference(Lowering& node, ValueId a, ValueId b) {
  return square(node, node.add("Sub", {a, b}));
}

// It has the divisor's sign.
ValueId floor_remainder(Lowering& node, ValueId a, ValueId b) {
  if (!is_float(node.dtype(a))) return node.add("Mod", {a, b});
  const ValueId rest = node.add("FMod", {a, b});
  const ValueId is_opposed =
      node.add("Xor", {node.with_scalar("Less", rest, 0), node.with_scalar("Less", b, 0)});
  const ValueId moves = node.add("And", {is_opposed, differs(node, rest, node.scalar_like(rest, 0))});
  return node.add("Where", {moves, node.add("Add", {rest, b}), rest});
}

ValueId floor_quotient(Lowering& node, ValueId a, ValueId b) {
  if (is_float(node.dtype(a))) return node.add("Floor", {node.add("Div", {a, b})});
  // Div truncates, so it is one too large where the two remainders differ.
  const ValueId quotient = node.add("Div", {a, b});
  const ValueId rest = node.add("Sub", {a, node.add("Mul", {quotient, b})});
  return node.add("Sub", {quotient, node.cast(differs(node, rest, node.add("Mod", {a, b})), node.dtype(a))});
}

// The reciprocal tells the sign of a zero too.
ValueId angle_of(Lowering& node, ValueId y, ValueId x) {
  const auto is_negative = [&](ValueId value) {
    return node.with_scalar("Less", node.add("Add", {value, node.add("Reciprocal", {value})}), 0);
  };
  const auto signed_as = [&](ValueId value, double size) {
    return node.add("Where", {is_negative(value), node.scalar_like(x, -size), node.scalar_like(x, size)});
  };
  // Two zeros or two infinities have no quotient.
  const ValueId is_diagonal = node.add("Equal", {node.add("Abs", {y}), node.add("Abs", {x})});
  const ValueId unit = node.add("Mul", {sign(node, y), signed_as(x, 1)});
  const ValueId near = node.add("Atan", {node.add("Where", {is_diagonal, unit, node.add("Div", {y, x})})});
  return node.add("Where", {is_negative(x), node.add("Add", {near, signed_as(y, std::numbers::pi)}), near});
}

// The count is clamped to the width.
ValueId shifted_right(Lowering& node, ValueId x, ValueId count) {
  const ValueId clamped =
      node.with_scalar("Min", node.with_scalar("Max", count, 0), dtype_bits(node.dtype(x)) - 1);
  return node.add("ShiftRight", {x, clamped});
}

void lower_add_n(Lowering& node) {
  node.require(node.input_count() > 0, "it has no inputs");
  ValueId sum = kNoValue;
  for (const ValueId term : real_inputs(node, node.input_count())) sum = node.shifted(term, sum);
  node.result(sum);
}

// In the first version, a vector chooses along the first axis.
void lower_select(Lowering& node) {
  if (node.op() == "SELECT_V2" || node.input_rank(0) != 1 || node.input_rank(1) <= 1)
    return lower_as_core_op<3>(node);
  Shape sizes(node.input_rank(1), 1);
  sizes[0] = -1;
  node.result(node.add("Where", {node.reshape_to(node.input(0), sizes), node.real(1), node.real(2)}));
}

// It ignores scales.
void lower_cast(Lowering& node) {
  if (is_complex(node.output_tensor())) node.refuse("a cast to complex numbers is not supported");
  node.follow_layout(0, 1);
  node.result(
      node.add("Cast", {node.data(0)}, {{"to", static_cast<int64_t>(dtype_of(node.output_tensor()))}}));
}

void lower_bitcast(Lowering& node) {
  const DType to = dtype_of(node.output_tensor());
  if (dtype_bits(to) != dtype_bits(node.dtype(node.input(0))))
    node.refuse("the two types must have one width");
  node.result(node.add("BitCast", {node.input(0)}, {{"to", static_cast<int64_t>(to)}}));
}

// QUANTIZE and DEQUANTIZE, whose output says which it is. Half floats are dequantized too.
void lower_conversion(Lowering& node) {
  node.follow_layout(0, 1);
  const bool is_wide = dtype_bits(dtype_of(node.input_tensor(0))) > 16;
  node.result(node.widen(is_wide ? node.dequantize(0, node.data(0)) : node.real(0)));
}

// The reader has done it.
void lower_densify(Lowering& node) { node.result(node.input(0)); }

}  // namespace

std::vector<LoweringDef> elementwise_lowerings() {
  using fb::Activation;
  return {
      {"ABS", lower_as_core_op<1>, "Abs"},
      {"ADD", lower_arithmetic<fb::Add>, "Add"},
      {"ADD_N", lower_add_n},
      {"ATAN2", lower_binary<angle_of>},
      {.op = "BITCAST", .lower = lower_bitcast, .limits = "Between types of one width."},
      {"BITWISE_XOR", lower_as_core_op<2>, "BitwiseXor"},
      {.op = "CAST", .lower = lower_cast, .limits = "No complex numbers."},
      {"CEIL", lower_as_core_op<1>, "Ceil"},
      {"COS", lower_as_core_op<1>, "Cos"},
      {"DENSIFY", lower_densify},
      {"DEQUANTIZE", lower_conversion},
      {"DIV", lower_arithmetic<fb::Div>, "Div"},
      {"ELU", lower_unary<plain_elu>},
      {"EQUAL", lower_as_core_op<2>, "Equal"},
      {"EXP", lower_as_core_op<1>, "Exp"},
      {.op = "FAKE_QUANT", .lower = lower_unary<fake_quantized>, .limits = "No narrow_range."},
      {"FLOOR", lower_as_core_op<1>, "Floor"},
      {"FLOOR_DIV", lower_binary<floor_quotient>},
      {"FLOOR_MOD", lower_binary<floor_remainder>},
      {"GELU", lower_unary<gelu>},
      {"GREATER", lower_as_core_op<2>, "Greater"},
      {"GREATER_EQUAL", lower_as_core_op<2>, "GreaterOrEqual"},
      {"HARD_SWISH", lower_unary<compose::hard_swish>},
      {"LEAKY_RELU", lower_unary<leaky>},
      {"LESS", lower_as_core_op<2>, "Less"},
      {"LESS_EQUAL", lower_as_core_op<2>, "LessOrEqual"},
      {"LOG", lower_as_core_op<1>, "Log"},
      {"LOGICAL_AND", lower_as_core_op<2>, "And"},
      {"LOGICAL_NOT", lower_as_core_op<1>, "Not"},
      {"LOGICAL_OR", lower_as_core_op<2>, "Or"},
      {"LOGISTIC", lower_as_core_op<1>, "Sigmoid"},
      {"MAXIMUM", lower_on_stored<2>, "Max"},
      {"MINIMUM", lower_on_stored<2>, "Min"},
      {"MUL", lower_arithmetic<fb::Mul>, "Mul"},
      {"NEG", lower_on_stored<1>, "Neg"},
      {"NOT_EQUAL", lower_binary<differs>},
      {"POW", lower_as_core_op<2>, "Pow"},
      {"PRELU", lower_binary<compose::leaky_relu>},
      {"QUANTIZE", lower_conversion},
      {"RELU", lower_unary<activated<Activation::Relu>>},
      {"RELU6", lower_unary<activated<Activation::Relu6>>},
      {"RELU_0_TO_1", lower_unary<from_0_to_1>},
      {"RELU_N1_TO_1", lower_unary<activated<Activation::ReluN1To1>>},
      {"RIGHT_SHIFT", lower_binary<shifted_right>},
      {"ROUND", lower_as_core_op<1>, "Round"},
      {"RSQRT", lower_unary<inverse_root>},
      {"SELECT", lower_select, "Where"},
      {"SELECT_V2", lower_select, "Where"},
      {"SIGN", lower_unary<compose::sign>},
      {"SIN", lower_as_core_op<1>, "Sin"},
      {"SQRT", lower_as_core_op<1>, "Sqrt"},
      {"SQUARE", lower_unary<square>},
      {"SQUARED_DIFFERENCE", lower_binary<squared_difference>},
      {"SUB", lower_arithmetic<fb::Sub>, "Sub"},
      {"TANH", lower_as_core_op<1>, "Tanh"},
      {"ZEROS_LIKE", lower_unary<zeros_like>},
  };
}

}  // namespace npurt::tflite
