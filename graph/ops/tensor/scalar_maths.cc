#include "graph/ops/tensor/scalar_maths.h"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "graph/ops/rule_parts.h"

namespace npurt {
namespace {

// Unsigned arithmetic wraps, where signed overflow would be undefined.
using Bits = uint64_t;
using Int = int64_t;

bool below(Int a, Int b, DType dtype) { return dtype == DType::kU64 ? Bits(a) < Bits(b) : a < b; }

// Division by zero gives 0, as in NumPy.
Int quotient(Int a, Int b, DType dtype) {
  if (b == 0) return 0;
  if (dtype == DType::kU64) return Int(Bits(a) / Bits(b));
  return b == -1 ? Int(0 - Bits(a)) : a / b;
}

Int truncated_remainder(Int a, Int b, DType dtype) {
  return b == 0 ? 0 : Int(Bits(a) - Bits(quotient(a, b, dtype)) * Bits(b));
}

Int floored_remainder(Int a, Int b, DType dtype) {
  const Int rest = truncated_remainder(a, b, dtype);
  return dtype != DType::kU64 && rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;
}

double floored_fmod(double a, double b) {
  const double rest = std::fmod(a, b);
  return rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;
}

// A negative power truncates toward zero.
Int power(Int base, Int exponent, DType dtype) {
  if (exponent < 0 && dtype != DType::kU64 && base != 1 && base != -1) return 0;
  Bits result = 1;
  Bits square = base;
  for (Bits rest = exponent; rest != 0; rest >>= 1, square *= square) {
    if ((rest & 1) != 0) result *= square;
  }
  return Int(result);
}

Int shift_right(Int a, Int b, DType dtype) {
  if (is_signed_integer(dtype)) return a >> std::min<Bits>(b, 63);
  return Bits(b) < 64 ? Int(Bits(a) >> b) : 0;
}

double sigmoid(double x, double /*unused*/) { return 1 / (1 + std::exp(-x)); }
double gelu(double x, double /*unused*/) { return 0.5 * x * std::erfc(-x / std::numbers::sqrt2); }

double gelu_tanh(double x, double /*unused*/) {
  return 0.5 * x * (1 + std::tanh(std::sqrt(2 / std::numbers::pi) * (x + 0.044715 * x * x * x)));
}

bool is_equal(ShapeEnv& env, const Dim& a, const Dim& b) {
  if (!env.is_proving()) return env.equal(a, b);
  if (env.equal(a, b)) return true;
  const bool is_below = env.less(a, b);
  return !less_even_if_empty(env, is_below ? a : b, is_below ? b : a);
}

Dim dim_quotient(ShapeEnv& env, const Dim& a, const Dim& b) {
  if (!env.less(0, b)) throw Undecided{};
  if (std::optional<Dim> exact = exact_div(a, b)) return *exact;
  return less_even_if_empty(env, a, 0) ? floor_div(a * -1, b) * -1 : floor_div(a, b);
}

Dim dim_floored_remainder(ShapeEnv& env, const Dim& a, const Dim& b) {
  if (!env.less(0, b)) throw Undecided{};
  return a - floor_div(a, b) * b;
}

// Each makes one column of the table from an expression in the operands a and b.
#define REAL(expression) [](double a, [[maybe_unused]] double b) -> double { return expression; }
#define INTEGER(expression) \
  []([[maybe_unused]] Int a, [[maybe_unused]] Int b, [[maybe_unused]] DType dtype) { return Int(expression); }
#define SYMBOLIC(expression)                                                               \
  []([[maybe_unused]] ShapeEnv& env, const Dim& a, [[maybe_unused]] const Dim& b) -> Dim { \
    return expression;                                                                     \
  }

double sum_bound(const BoundArgs& args) { return args.inputs[0].largest + args.inputs[1].largest; }
double product_bound(const BoundArgs& args) {
  return multiply_bounds(args.inputs[0].largest, args.inputs[1].largest);
}
double quotient_bound(const BoundArgs& args) {
  return multiply_bounds(args.inputs[0].largest, 1 / args.inputs[1].least);
}

constexpr ScalarOp bounded(double (*bound)(const BoundArgs&), ScalarOp op) {
  op.bound = bound;
  return op;
}

using enum Operands;

constexpr ScalarOp kOps[] = {
    bounded(sum_bound, {"Add", 2, kNumbers, REAL(a + b), INTEGER(Bits(a) + Bits(b)), SYMBOLIC(a + b)}),
    bounded(sum_bound, {"Sub", 2, kNumbers, REAL(a - b), INTEGER(Bits(a) - Bits(b)), SYMBOLIC(a - b)}),
    bounded(product_bound,
            {"Mul", 2, kNumbers, REAL((a * b)), INTEGER(Bits(a) * Bits(b)), SYMBOLIC((a * b))}),
    bounded(quotient_bound, {"Div", 2, kNumbers, REAL(a / b), quotient, dim_quotient}),
    // Mod's result has the divisor's sign, and FMod's the dividend's.
    {"Mod", 2, kNumbers, floored_fmod, floored_remainder, dim_floored_remainder},
    {"FMod", 2, kNumbers, REAL(std::fmod(a, b)), truncated_remainder,
     SYMBOLIC(a - dim_quotient(env, a, b) * b)},
    {"Pow", 2, kNumbers, REAL(std::pow(a, b)), power},
    bounded(bound_by_float_inputs,
            {"Max", 2, kAny, REAL(std::isnan(a) || a > b ? a : b), INTEGER(below(a, b, dtype) ? b : a),
             SYMBOLIC(less_even_if_empty(env, a, b) ? b : a)}),
    bounded(bound_by_float_inputs,
            {"Min", 2, kAny, REAL(std::isnan(a) || a < b ? a : b), INTEGER(below(a, b, dtype) ? a : b),
             SYMBOLIC(less_even_if_empty(env, b, a) ? b : a)}),
    bounded(bound_by_first_input, {"Neg", 1, kNumbers, REAL(-a), INTEGER(0 - Bits(a)), SYMBOLIC(a * -1)}),
    bounded(bound_by_first_input,
            {"Abs", 1, kNumbers, REAL(std::fabs(a)), INTEGER(below(a, 0, dtype) ? 0 - Bits(a) : Bits(a)),
             SYMBOLIC(less_even_if_empty(env, a, 0) ? a * -1 : a)}),

    {"Round", 1, kFloats, REAL(std::nearbyint(a))},
    {"Floor", 1, kFloats, REAL(std::floor(a))},
    {"Ceil", 1, kFloats, REAL(std::ceil(a))},
    {"Trunc", 1, kFloats, REAL(std::trunc(a))},
    {"Sqrt", 1, kFloats, REAL(std::sqrt(a))},
    {"Reciprocal", 1, kFloats, REAL(1 / a)},
    {"Exp", 1, kFloats, REAL(std::exp(a))},
    {"Expm1", 1, kFloats, REAL(std::expm1(a))},
    {"Log", 1, kFloats, REAL(std::log(a))},
    {"Log1p", 1, kFloats, REAL(std::log1p(a))},
    bounded(bound_by_one, {"Erf", 1, kFloats, REAL(std::erf(a))}),
    bounded(bound_by_one, {"Sigmoid", 1, kFloats, sigmoid}),
    bounded(bound_by_first_input, {"Silu", 1, kFloats, REAL(sigmoid(a, 0) * a)}),
    bounded(bound_by_first_input, {"Gelu", 1, kFloats, gelu}),
    bounded(bound_by_first_input, {"GeluTanh", 1, kFloats, gelu_tanh}),
    bounded(bound_by_one, {"Sin", 1, kFloats, REAL(std::sin(a))}),
    bounded(bound_by_one, {"Cos", 1, kFloats, REAL(std::cos(a))}),
    {"Tan", 1, kFloats, REAL(std::tan(a))},
    {"Asin", 1, kFloats, REAL(std::asin(a))},
    {"Acos", 1, kFloats, REAL(std::acos(a))},
    {"Atan", 1, kFloats, REAL(std::atan(a))},
    {"Sinh", 1, kFloats, REAL(std::sinh(a))},
    {"Cosh", 1, kFloats, REAL(std::cosh(a))},
    bounded(bound_by_one, {"Tanh", 1, kFloats, REAL(std::tanh(a))}),
    {"Asinh", 1, kFloats, REAL(std::asinh(a))},
    {"Acosh", 1, kFloats, REAL(std::acosh(a))},
    {"Atanh", 1, kFloats, REAL(std::atanh(a))},

    {"Less", 2, kAny, REAL(a < b), INTEGER(below(a, b, dtype)), SYMBOLIC(less_even_if_empty(env, a, b)),
     true},
    {"LessOrEqual", 2, kAny, REAL(a <= b), INTEGER(!below(b, a, dtype)),
     SYMBOLIC(!less_even_if_empty(env, b, a)), true},
    {"Greater", 2, kAny, REAL(a > b), INTEGER(below(b, a, dtype)), SYMBOLIC(less_even_if_empty(env, b, a)),
     true},
    {"GreaterOrEqual", 2, kAny, REAL(a >= b), INTEGER(!below(a, b, dtype)),
     SYMBOLIC(!less_even_if_empty(env, a, b)), true},
    {"Equal", 2, kAny, REAL(a == b), INTEGER(a == b), SYMBOLIC(is_equal(env, a, b)), true},
    {"IsNaN", 1, kFloats, REAL(std::isnan(a)), nullptr, nullptr, true},
    {"IsFinite", 1, kFloats, REAL(std::isfinite(a)), nullptr, nullptr, true},

    {"And", 2, kBools, nullptr, INTEGER(a != 0 && b != 0)},
    {"Or", 2, kBools, nullptr, INTEGER(a != 0 || b != 0)},
    {"Xor", 2, kBools, nullptr, INTEGER((a != 0) != (b != 0))},
    {"Not", 1, kBools, nullptr, INTEGER(a == 0)},
    {"BitwiseAnd", 2, kIntegers, nullptr, INTEGER((a & b))},
    {"BitwiseOr", 2, kIntegers, nullptr, INTEGER(a | b)},
    {"BitwiseXor", 2, kIntegers, nullptr, INTEGER(a ^ b)},
    {"ShiftLeft", 2, kIntegers, nullptr, INTEGER(Bits(b) < 64 ? Bits(a) << b : 0)},
    {"ShiftRight", 2, kIntegers, nullptr, shift_right},
};

}  // namespace

bool accepts(Operands operands, DType dtype) {
  switch (operands) {
    case kNumbers:
      return dtype != DType::kBool;
    case kFloats:
      return is_float(dtype);
    case kIntegers:
      return is_integer(dtype);
    case kBools:
      return dtype == DType::kBool;
    default:
      return true;
  }
}

std::span<const ScalarOp> scalar_ops() { return kOps; }

const ScalarOp& scalar_op(std::string_view name) {
  for (const ScalarOp& op : kOps) {
    if (op.name == name) return op;
  }
  fail(ErrorCode::kInternal, "there is no scalar op '{}'", name);
}

Dim apply_to_contents(const ScalarOp& op, ShapeEnv& env, DType dtype, const Dim& a, const Dim& b) {
  if (a.is_constant() && b.is_constant()) {
    const int64_t result = op.integer(a.constant(), b.constant(), dtype);
    return dtype == DType::kI32 ? static_cast<int32_t>(result) : result;
  }
  if (op.symbolic == nullptr) throw Undecided{};
  try {
    return op.symbolic(env, a, b);
  } catch (const Error&) {
    throw Undecided{};  // A Dim refuses to overflow, where the op would wrap.
  }
}

}  // namespace npurt
