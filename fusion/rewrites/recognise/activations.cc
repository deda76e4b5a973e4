// Gelu, GeluTanh, Silu and hard-swish, with their factors in any order, and the sign of integers.
#include <numbers>

#include "fusion/rewrites/match.h"
#include "fusion/rewrites/rules.h"

namespace npurt::rewrites {
namespace {

constexpr double kCubicWeight = 0.044715;
constexpr double kTanhScale = std::numbers::sqrt2 * std::numbers::inv_sqrtpi;

// A tree of Muls, scalings and cubes as a number times some values.
struct Product {
  double coefficient = 1;
  std::vector<ValueId> factors;

  bool is_power(ValueId x, size_t exponent) const { return factors == std::vector(exponent, x); }
};

void add_operands(const Rewriter& r, const Node& node, int depth, Product& product);

void add_factor(const Rewriter& r, ValueId id, int depth, Product& product) {
  const Node* node = depth > 0 && r.readers(id) == 1 ? r.producer(id) : nullptr;
  if (node != nullptr && (is(*node, "Mul") || as_scaling(r, node).value != kNoValue)) {
    add_operands(r, *node, depth - 1, product);
  } else if (const WithScalar power = with_scalar(r, inner(r, id, "Pow")); power.scalar == 3) {
    product.factors.insert(product.factors.end(), 3, power.value);
  } else {
    product.factors.push_back(id);
  }
}

void add_operands(const Rewriter& r, const Node& node, int depth, Product& product) {
  if (const WithScalar scaling = as_scaling(r, &node); scaling.value != kNoValue) {
    product.coefficient *= scaling.scalar;
    add_factor(r, scaling.value, depth, product);
  } else {
    for (const ValueId input : node.inputs) add_factor(r, input, depth, product);
  }
}

// Deep enough for any grouping of four factors.
constexpr int kDepth = 3;

Product as_product(const Rewriter& r, ValueId id) {
  Product product;
  if (id != kNoValue) add_factor(r, id, kDepth, product);
  return product;
}

// y in 1 + y
ValueId above_one(const Rewriter& r, ValueId id) {
  const WithScalar sum = with_scalar(r, inner(r, id, "Add"));
  return sum.scalar == 1 ? sum.value : kNoValue;
}

// x / sqrt(2)
bool is_erf_argument(const Rewriter& r, ValueId id, ValueId x) {
  const Product product = as_product(r, id);
  return product.is_power(x, 1) && is_about(product.coefficient, 1 / std::numbers::sqrt2);
}

bool is_weighted_power(const Product& product, ValueId x, size_t exponent) {
  return product.is_power(x, exponent) && is_about(product.coefficient, kCubicWeight);
}

// sqrt(2 / pi) (x + 0.044715 x^3), or sqrt(2 / pi) x (1 + 0.044715 x^2)
bool is_tanh_argument(const Rewriter& r, ValueId id, ValueId x) {
  Product product = as_product(r, id);
  const size_t outside = std::erase(product.factors, x);
  if (product.factors.size() != 1 || outside > 1 || !is_about(product.coefficient, kTanhScale)) return false;
  if (outside == 1) return is_weighted_power(as_product(r, above_one(r, product.factors[0])), x, 2);
  const Node* sum = inner(r, product.factors[0], "Add");
  if (sum == nullptr) return false;
  const auto [linear, cubic] = either_order(*sum)[sum->inputs[0] == x ? 0 : 1];
  return linear == x && is_weighted_power(as_product(r, cubic), x, 3);
}

}  // namespace

// 0.5 x (1 + Erf(...)) or 0.5 x (1 + Tanh(...))
bool recognise_gelu(Rewriter& r, const Node& node) {
  if (!computes_widely(r.dtype(node.outputs[0]))) return false;
  if (!is(node, "Mul") && as_scaling(r, &node).value == kNoValue) return false;
  Product product;
  add_operands(r, node, kDepth, product);
  if (product.factors.size() != 2 || product.coefficient != 0.5) return false;
  for (const int first : {0, 1}) {
    const ValueId x = product.factors[first];
    const ValueId curve = above_one(r, product.factors[1 - first]);
    if (is_erf_argument(r, argument_of(r, curve, "Erf"), x)) return r.replace(node, {r.add("Gelu", {x})});
    if (is_tanh_argument(r, argument_of(r, curve, "Tanh"), x))
      return r.replace(node, {r.add("GeluTanh", {x})});
  }
  return false;
}

// x Sigmoid(x), or x / (1 + Exp(-x))
bool recognise_silu(Rewriter& r, const Node& node) {
  if (!(is(node, "Mul") || is(node, "Div")) || !computes_widely(r.dtype(node.outputs[0]))) return false;
  for (const auto& [x, gate] : either_order(node)) {
    const bool gates =
        is(node, "Mul")
            ? argument_of(r, gate, "Sigmoid") == x
            : x == node.inputs[0] && argument_of(r, argument_of(r, above_one(r, gate), "Exp"), "Neg") == x;
    if (gates) return r.replace(node, {r.add("Silu", {x})});
  }
  return false;
}

// x Min(Max(x + 3, 0), 6) / 6, with any numbers, takes the form that HardSwish is composed in. That has no
// division, and the CPU runs it as one step. A half type would round its numbers.
bool recognise_hard_swish(Rewriter& r, const Node& node) {
  if (r.dtype(node.outputs[0]) != DType::kF32) return false;
  if (!is(node, "Mul") && as_scaling(r, &node).value == kNoValue) return false;
  Product product;
  add_operands(r, node, 1, product);
  const double slope = product.coefficient;
  // With a slope under 1, nothing overflows that did not before.
  if (product.factors.size() != 2 || !(slope > 1e-3 && slope < 1)) return false;
  for (const int first : {0, 1}) {
    const ValueId x = product.factors[first];
    const WithScalar highest = with_scalar(r, inner(r, product.factors[1 - first], "Min"));
    const WithScalar lowest = with_scalar(r, inner(r, highest.value, "Max"));
    const WithScalar offset = with_scalar(r, inner(r, lowest.value, "Add"));
    if (offset.value != x) continue;
    const auto apply = [&](std::string_view op, ValueId y, double number) {
      return r.add(op, {y, r.scalar(DType::kF32, number * slope)});
    };
    const ValueId line = apply("Add", apply("Mul", x, 1), offset.scalar);
    return r.replace(node,
                     {r.add("Mul", {x, apply("Min", apply("Max", line, lowest.scalar), highest.scalar)})});
  }
  return false;
}

// x > 0 ? 1 : (x < 0 ? -1 : x) on integers is a clamp, which takes one pass in place of four.
bool recognise_integer_sign(Rewriter& r, const Node& node) {
  const DType dtype = r.dtype(node.outputs[0]);
  const Node* rest = is(node, "Where") && is_integer(dtype) ? inner(r, node.inputs[2], "Where") : nullptr;
  if (rest == nullptr) return false;
  const ValueId x = rest->inputs[2];
  const auto compares_with_zero = [&](ValueId condition, std::string_view op) {
    const WithScalar comparison = with_scalar(r, made_by(r, condition, op));
    return comparison.value == x && comparison.scalar == 0;
  };
  const std::optional<double> negative = scalar_beside(r, rest->inputs[1], x);
  if (!compares_with_zero(node.inputs[0], "Greater") || !compares_with_zero(rest->inputs[0], "Less") ||
      scalar_beside(r, node.inputs[1], x) != 1 || !negative || (is_signed_integer(dtype) && *negative != -1))
    return false;
  const ValueId bounded = is_signed_integer(dtype) ? r.add("Max", {x, rest->inputs[1]}) : x;
  return r.replace(node, {r.add("Min", {bounded, node.inputs[1]})});
}

}  // namespace npurt::rewrites
