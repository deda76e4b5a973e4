// Matrix products and determinants.
#include <algorithm>
#include <cmath>
#include <numeric>

#include "importers/onnx/lowering.h"

namespace npurt::onnx {
namespace {

ValueId scaled(Lowering& node, ValueId value, std::string_view attribute) {
  const double factor = node.real(attribute, 1);
  if (factor == 1) return value;
  if (!is_float(node.dtype(value)) && factor != std::trunc(factor)) {
    node.refuse("{} is {}, but the operands are integers; cast them to a float type", attribute, factor);
  }
  return node.with_scalar("Mul", value, factor);
}

void lower_gemm(Lowering& node) {
  const auto operand = [&](int input, std::string_view transposed) {
    const ValueId value = node.input(input);
    node.require(node.known_rank(value).value_or(2) == 2, "input {} must be a matrix", input);
    return node.flag(transposed) ? node.transpose(value, {1, 0}) : value;
  };
  const ValueId y = scaled(node, node.add("MatMul", {operand(0, "transA"), operand(1, "transB")}), "alpha");
  if (!node.has(2) || node.real("beta", 1) == 0) return node.result(y);
  node.require(node.known_rank(node.input(2)).value_or(2) <= 2, "the bias has more than two axes");
  node.result(node.add("Add", {y, scaled(node, node.input(2), "beta")}));
}

void lower_fused_matmul(Lowering& node) {
  const auto operand = [&](int input, bool transposed, bool rows_first) {
    const ValueId value = node.input(input);
    if ((!transposed && !rows_first) || node.rank(value) < 2) return value;
    Shape order(node.rank(value));
    std::iota(order.begin(), order.end(), 0);
    if (rows_first) std::rotate(order.begin(), order.begin() + 1, order.end() - 1);
    if (transposed) std::reverse(order.end() - 2, order.end());
    return node.transpose(value, order);
  };
  const ValueId product = node.add("MatMul", {operand(0, node.flag("transA"), node.flag("transBatchA")),
                                              operand(1, node.flag("transB"), node.flag("transBatchB"))});
  node.result(scaled(node, product, "alpha"));
}

}  // namespace

std::vector<LoweringDef> matrix_lowerings() {
  return {
      {"Det"},
      {"Gemm", "alpha beta transA transB", lower_gemm, "With integers, alpha and beta must be whole."},
      {"MatMul"},
      {"FusedMatMul", "alpha transA transB transBatchA transBatchB", lower_fused_matmul, "",
       kMicrosoftDomain},
  };
}

}  // namespace npurt::onnx
