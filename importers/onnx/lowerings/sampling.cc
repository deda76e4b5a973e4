// The ops that draw random numbers.
#include <algorithm>
#include <cmath>

#include "formats/element.h"
#include "importers/onnx/lowering.h"
#include "importers/onnx/scope.h"

namespace npurt::onnx {
namespace {

int64_t seed(Lowering& node) {
  if (!node.has_attribute("seed")) return node.scope().state().next_seed++;
  if (node.op() == "Dropout") return node.integer("seed");
  return to_ints(from_doubles(DType::kI64, {}, {node.real("seed")}))[0];
}

// Each iteration of an enclosing loop draws other numbers.
ValueId draw(Lowering& node, ValueId sizes, DType dtype, bool normal = false) {
  return node.add("Random", {sizes, node.scope().draft().iteration_key()},
                  {{"dtype", static_cast<int64_t>(dtype)},
                   {"normal", int64_t{normal}},
                   {"per_run", int64_t{!node.has_attribute("seed")}},
                   {"seed", seed(node)}});
}

// Scaling, or rounding to the dtype, may take a number of [low, high) up to `high`. It gets the one before.
ValueId keep_below(Lowering& node, ValueId y, double low, double high) {
  const auto rounded = [&](double number) {
    return to_doubles(from_doubles(node.dtype(y), {}, {number}))[0];
  };
  if (!std::isfinite(rounded(high))) return y;
  double step = std::max(std::abs(high) * 0x1p-53, std::numeric_limits<double>::min());
  while (rounded(high - step) >= high) step *= 2;
  const double last = rounded(high - step);
  return last >= low ? node.with_scalar("Min", y, last) : y;
}

void lower_random(Lowering& node) {
  const bool is_like = node.op().ends_with("Like");
  const bool normal = node.op().starts_with("RandomNormal");
  const DType dtype = node.type("dtype", is_like ? node.dtype(node.input(0)) : DType::kF32);
  const ValueId sizes = is_like ? node.shape(node.input(0)) : node.list(node.integers("shape"));
  const double offset = node.real(normal ? "mean" : "low", 0);
  const double scale = normal ? node.real("scale", 1) : node.real("high", 1) - offset;
  ValueId y = draw(node, sizes, dtype, normal);
  if (scale != 1) y = node.with_scalar("Mul", y, scale);
  if (offset != 0) y = node.with_scalar("Add", y, offset);
  node.result(normal || (scale == 1 && offset == 0) ? y : keep_below(node, y, offset, node.real("high", 1)));
}

void lower_bernoulli(Lowering& node) {
  const ValueId chance = node.input(0);
  const ValueId hit =
      node.add("Less", {draw(node, node.shape(chance), DType::kF64), node.cast(chance, DType::kF64)});
  node.result(node.cast(hit, node.type("dtype", node.dtype(chance))));
}

// A sample is the number of classes whose running total a uniform draw passes.
void lower_multinomial(Lowering& node) {
  const ValueId logits = node.unsqueeze(node.cast(node.input(0), DType::kF64), {1});
  const ValueId odds =
      node.add("Exp", {node.add("Sub", {logits, node.reduce("ReduceMax", logits, {2}, true)})});
  const ValueId totals = node.add("CumSum", {odds, node.index(2)});
  const ValueId sizes =
      node.concat({node.size_list(logits, 0), node.list({node.integer("sample_size", 1), 1})});
  const ValueId draws = node.add("Mul", {draw(node, sizes, DType::kF64), node.slice(totals, 2, -1, kToEnd)});
  const ValueId passed = node.cast(node.add("LessOrEqual", {totals, draws}), node.type("dtype", DType::kI32));
  node.result(node.reduce("ReduceSum", passed, {2}, false));
}

bool may_train(Lowering& node) {
  if (!node.has(2)) return false;
  const std::optional<Tensor> training = node.folded_input(2);
  return !training || to_ints(*training) != Shape{0};
}

void lower_dropout(Lowering& node) {
  const ValueId x = node.input(0);
  if (!may_train(node)) {
    node.result(x);
    // The mask has the data's dtype before opset 10.
    const DType dtype = node.opset() < 10 ? node.dtype(x) : DType::kBool;
    if (node.wants(1)) node.set_output(1, node.add("Expand", {node.scalar(dtype, 1), node.shape(x)}));
    return;
  }
  const ValueId asked = node.has(1) ? node.cast(node.input(1), DType::kF64) : node.scalar(DType::kF64, 0.5);
  const ValueId ratio = node.add("Where", {node.input(2), asked, node.scalar_like(asked, 0)});
  const ValueId mask = node.add("GreaterOrEqual", {draw(node, node.shape(x), DType::kF64), ratio});
  const ValueId wide = node.widen(x);
  const ValueId share = node.cast(node.add("Sub", {node.scalar_like(ratio, 1), ratio}), node.dtype(wide));
  const ValueId kept = node.add("Where", {mask, node.add("Div", {wide, share}), node.scalar_like(wide, 0)});
  node.result(node.cast(kept, node.dtype(x)));
  node.set_output(1, mask);
}

}  // namespace

std::vector<LoweringDef> sampling_lowerings() {
  constexpr std::string_view kRepeats = "With `seed`, every run draws the same numbers.";
  return {
      {"Bernoulli", "dtype seed", lower_bernoulli, kRepeats},
      {"Dropout", "ratio seed", lower_dropout, kRepeats},
      {"Multinomial", "dtype sample_size seed", lower_multinomial, kRepeats},
      {"RandomNormal", "dtype mean scale seed shape", lower_random, kRepeats},
      {"RandomNormalLike", "dtype mean scale seed", lower_random, kRepeats},
      {"RandomUniform", "dtype high low seed shape", lower_random, kRepeats},
      {"RandomUniformLike", "dtype high low seed", lower_random, kRepeats},
  };
}

}  // namespace npurt::onnx
