// Matrix products and determinants.
#include <algorithm>
#include <cmath>
#include <numeric>

#include "importers/onnx/lowering.h"
#include "importers/onnx/lowerings/expectations.h"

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

// With `rows_first`, the matrices' rows come from the first axis. A vector stays as it is.
ValueId reordered(Lowering& node, ValueId value, bool transposed, bool rows_first) {
  if ((!transposed && !rows_first) || node.rank(value) < 2) return value;
  Shape order(node.rank(value));
  std::iota(order.begin(), order.end(), 0);
  if (rows_first) std::rotate(order.begin(), order.begin() + 1, order.end() - 1);
  if (transposed) std::reverse(order.end() - 2, order.end());
  return node.transpose(value, order);
}

// Since opset 29, A may have any rank from 1 on.
ValueId gemm_operand(Lowering& node, int input, bool transposed) {
  ValueId value = node.input(input);
  if (input == 1 || node.opset() < 29) {
    node.require(node.known_rank(value).value_or(2) == 2, "input {} must be a matrix", input);
    value = expect_rank(node, value, input == 0 ? "A" : "B", 2);
    return transposed ? node.transpose(value, {1, 0}) : value;
  }
  return reordered(node, value, transposed, false);
}

void lower_gemm(Lowering& node) {
  const ValueId product = node.add(
      "MatMul", {gemm_operand(node, 0, node.flag("transA")), gemm_operand(node, 1, node.flag("transB"))});
  ValueId y = scaled(node, product, "alpha");
  if (node.has(2) && node.real("beta", 1) != 0) y = node.add("Add", {y, scaled(node, node.input(2), "beta")});
  node.result(expect_broadcast(node, y, "the bias C", node.optional_input(2), {node.shape(product)}));
}

void lower_fused_matmul(Lowering& node) {
  const auto operand = [&](int input, bool transposed, bool rows_first) {
    return reordered(node, node.input(input), transposed, rows_first);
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
