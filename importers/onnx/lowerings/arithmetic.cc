// Elementwise arithmetic, comparisons, logic and casts.
#include "formats/element.h"
#include "graph/compose/activations.h"
#include "importers/onnx/lowering.h"
#include "importers/onnx/scope.h"

namespace npurt::onnx {
namespace {

ValueId fold_inputs(Lowering& node, std::string_view op) {
  ValueId result = node.input(0);
  for (int input = 1; input < node.input_count(); ++input) result = node.add(op, {result, node.input(input)});
  return result;
}

void lower_extreme(Lowering& node) { node.result(fold_inputs(node, node.op())); }
void lower_sum(Lowering& node) { node.result(fold_inputs(node, "Add")); }
void lower_mean(Lowering& node) {
  node.result(node.with_scalar("Div", fold_inputs(node, "Add"), node.input_count()));
}

void lower_mod(Lowering& node) {
  const bool truncates = node.flag("fmod");
  node.require(node.integer("fmod", 0) == int64_t{truncates}, "fmod must be 0 or 1");
  const ValueId rest = node.add(truncates ? "FMod" : "Mod", node.inputs());
  if (truncates || !is_float(node.dtype(rest))) return node.result(rest);
  // A zero has the divisor's sign too.
  const ValueId zero = node.add("Where", {node.with_scalar("Less", node.input(1), 0),
                                          node.scalar_like(rest, -0.0), node.scalar_like(rest, 0)});
  node.result(node.add("Where", {node.with_scalar("Equal", rest, 0), zero, rest}));
}

void lower_erf(Lowering& node) {
  const DType dtype = node.dtype(node.input(0));
  node.result(
      node.cast(node.add("Erf", {node.cast(node.input(0), is_float(dtype) ? dtype : DType::kF64)}), dtype));
}

// Zeros and NaN stay as they are.
void lower_sign(Lowering& node) { node.result(sign(node, node.input(0))); }

void lower_is_inf(Lowering& node) {
  constexpr double kInfinity = std::numeric_limits<double>::infinity();
  // Some narrow floats have no infinity to compare with.
  const ValueId x = node.widen(node.input(0));
  const bool positive = node.flag("detect_positive", true);
  const bool negative = node.flag("detect_negative", true);
  if (positive && negative) return node.result(node.with_scalar("Equal", node.add("Abs", {x}), kInfinity));
  if (!positive && !negative) return node.result(node.with_scalar("Greater", x, kInfinity));
  node.result(node.with_scalar("Equal", x, positive ? kInfinity : -kInfinity));
}

void lower_bit_shift(Lowering& node) {
  const std::string direction = node.text("direction");
  node.require(direction == "LEFT" || direction == "RIGHT", "there is no direction '{}'", direction);
  node.result(node.add(direction == "LEFT" ? "ShiftLeft" : "ShiftRight", node.inputs()));
}

void lower_bitwise_not(Lowering& node) {
  const ValueId x = node.input(0);
  node.result(node.add("BitwiseXor", {x, node.constant(from_ints(node.dtype(x), {}, {-1}))}));
}

ValueId convert(Lowering& node, DType to, Float16Limit limit) {
  ValueId x = node.input(0);
  if (node.dtype(x) == to) return x;
  if (to == DType::kF8E8M0) return node.add("CastE8M0", {x}, node.attributes_for("CastE8M0"));
  // ONNX Runtime keeps the low bits of a float's integer part for types below a byte, where the core op
  // saturates.
  if (is_float(node.dtype(x)) && is_integer(to) && dtype_bits(to) < 8) x = node.cast(x, DType::kI64);
  const ValueId y = node.add(
      "Cast", {x}, {{"to", static_cast<int64_t>(to)}, {"saturate", int64_t{node.flag("saturate", true)}}});
  if (to == DType::kF16 && dtype_bits(node.dtype(x)) > 8) node.scope().draft().note_float16_limit(y, limit);
  return y;
}

void lower_cast(Lowering& node) { node.result(convert(node, node.type("to"), Float16Limit::kCast)); }
void lower_cast_like(Lowering& node) {
  node.result(convert(node, node.dtype(node.input(1)), Float16Limit::kCastLike));
}

}  // namespace

std::vector<LoweringDef> arithmetic_lowerings() {
  std::vector<LoweringDef> lowerings{
      {"BitCast", "to"},
      {"BitShift", "direction", lower_bit_shift},
      {"BitwiseNot", "", lower_bitwise_not},
      {"Cast", "to saturate round_mode", lower_cast, "No strings."},
      {"CastLike", "saturate round_mode", lower_cast_like, "No strings."},
      {"Erf", "", lower_erf},
      {"IsInf", "detect_negative detect_positive", lower_is_inf},
      {"Max", "", lower_extreme},
      {"Mean", "", lower_mean},
      {"Min", "", lower_extreme},
      {"Mod", "fmod", lower_mod},
      {"Sign", "", lower_sign},
      {"Sum", "", lower_sum},
  };
  for (const char* op :
       {"Abs",   "Acos",  "Acosh",       "Add",       "And",        "Asin",    "Asinh",
        "Atan",  "Atanh", "BitwiseAnd",  "BitwiseOr", "BitwiseXor", "Ceil",    "Cos",
        "Cosh",  "Div",   "Equal",       "Exp",       "Floor",      "Greater", "GreaterOrEqual",
        "IsNaN", "Less",  "LessOrEqual", "Log",       "Mul",        "Neg",     "Not",
        "Or",    "Pow",   "Reciprocal",  "Round",     "Sigmoid",    "Sin",     "Sinh",
        "Sqrt",  "Sub",   "Tan",         "Tanh",      "Where",      "Xor"}) {
    lowerings.push_back({op});
  }
  return lowerings;
}

}  // namespace npurt::onnx
