#include "fusion/rewrites/widen_halves.h"

#include <doctest/doctest.h>

#include <cmath>

#include "backends/cpu/cpu_backend.h"
#include "fusion/placement/half_products.h"
#include "fusion/placement/magnitude_bounds.h"
#include "fusion/rewrite_case.h"
#include "graph/op_def.h"

namespace npurt {
namespace {

constexpr DType kHalf = DType::kF16;

class WidenCase : public RewriteCase, Target {
 public:
  // Gives the ops of the widened graph.
  std::string widened_ops(const std::vector<ValueId>& outputs) {
    for (const ValueId output : outputs) builder.output(std::to_string(graph.outputs.size()), output);
    rewritten = widen_halves(graph, *this).value();
    std::string ops;
    for (const Node& node : rewritten.nodes) ops += (ops.empty() ? "" : " ") + std::string(node.op->name);
    return ops;
  }

  bool is_device = false;

 private:
  bool runs_bytecode() const override { return true; }
  bool has_own_memory() const override { return is_device; }
  std::optional<KernelTraits> kernel_for(const Graph& /*graph*/, const Node& /*node*/) const override {
    return std::nullopt;
  }
  WeightLayoutRule weight_layout_for(const OpDef& op) const override {
    return cpu::CpuBackend(Isa::kBaseline).weight_layout_for(op);
  }
};

TEST_CASE_FIXTURE(WidenCase, "half arithmetic is cast only at its ends") {
  const ValueId x = input({4, 8}, kHalf);
  CHECK(widened_ops({op("Sqrt", {transpose(op("Mul", {x, x}), {1, 0})})}) == "Cast Mul Transpose Sqrt Cast");
}

TEST_CASE_FIXTURE(WidenCase, "half tables and caches keep their dtype") {
  const ValueId entry = op("Exp", {op("Gather", {weights({100, 8}, kHalf), input({1}, DType::kI64)})});
  CHECK(widened_ops({join({input({-4, 8}, kHalf), entry})}) == "Gather Cast Exp Cast Concat");
  CHECK(rewritten.dtype(node("Gather").inputs[0]) == kHalf);
  CHECK(rewritten.dtype(node("Concat").inputs[0]) == kHalf);
}

TEST_CASE_FIXTURE(WidenCase, "half filters reach the CPU as packed constants") {
  CHECK(widened_ops({op("Conv", {input({1, 16, 8, 8}, kHalf), weights({32, 16, 3, 3}, kHalf)})}) ==
        "Cast Conv Cast");
  CHECK_FALSE(is_plain(rewritten.values[node("Conv").inputs[1]].constant->desc));
}

TEST_CASE_FIXTURE(WidenCase, "a device multiplies in 16 bits what is in range, or can be scaled into it") {
  is_device = true;
  const ValueId x = input({4, 16}, kHalf);
  const ValueId squares = op("Mul", {x, x});
  bool is_scaled = false;
  bool is_narrow = true;
  ValueId y = kNoValue;
  SUBCASE("an input") { y = op("MatMul", {x, weights({16, 16}, kHalf)}); }
  SUBCASE("a norm") { y = op("MatMul", {op("RmsNorm", {squares}), weights({16, 16}, kHalf)}); }
  SUBCASE("any rows by weights") {
    y = op("MatMul", {squares, weights({16, 16}, kHalf)});
    is_scaled = true;
  }
  SUBCASE("not two activations") {
    y = op("MatMul", {squares, transpose(squares, {1, 0})});
    is_narrow = false;
  }
  CHECK((widened_ops({y}).find("ReduceMax") != std::string::npos) == is_scaled);
  for (const int factor : {0, 1}) CHECK((half_factor_dtype(node("MatMul"), factor) == kHalf) == is_narrow);
}

TEST_CASE_FIXTURE(RewriteCase, "bounds start at norms and constants") {
  const ValueId x = input({4, 16});
  const ValueId normed = op("LayerNorm", {x});
  const ValueId shifted = op("Sub", {op("Mul", {normed, number(-3)}), op("Tanh", {x})});
  const ValueId quotient = op("Div", {normed, normed});
  const std::vector<double> bounds = magnitude_bounds(graph);
  CHECK(bounds[shifted] == 13);
  CHECK(std::isinf(bounds[x]));
  CHECK(std::isinf(bounds[quotient]));
}

}  // namespace
}  // namespace npurt
