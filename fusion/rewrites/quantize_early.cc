// Keeps activations in 8 bits between quantized layers, and takes the division out of their quantization.
#include <algorithm>

#include "fusion/rewrites/match.h"
#include "fusion/rewrites/quantized_forms.h"
#include "graph/ops/quantized/quantized.h"

namespace npurt::rewrites {
namespace {

// How many ops are looked through.
constexpr int kReach = 6;

const Node* sole_source(const Rewriter& r, ValueId id) {
  return r.readers(id) == 1 ? r.producer(id) : nullptr;
}

bool is_bound(const Rewriter& r, const Node& node) {
  return (is(node, "Max") || is(node, "Min")) && with_scalar(r, &node).value != kNoValue;
}

// Whether `id` is a product's result, after additions and bounds. The order of a product's sum is open, so
// dividing earlier changes no more than choosing another order would.
bool follows_product(const Rewriter& r, ValueId id, int reach) {
  const Node* node = reach == 0 ? nullptr : sole_source(r, id);
  if (node == nullptr) return false;
  if (is_bound(r, *node)) return follows_product(r, node->inputs[0], reach - 1);
  if (is(*node, "Add"))
    return follows_product(r, node->inputs[0], reach - 1) || follows_product(r, node->inputs[1], reach - 1);
  return quantized::has_int32_sums(*node) || is(*node, "Conv");
}

// id / divisor. What is done to constants here is folded.
ValueId divided(Rewriter& r, ValueId id, ValueId divisor, int reach) {
  const auto over = [&](ValueId value) { return r.add("Div", {value, divisor}); };
  if (r.value(id).constant) return over(id);
  const Node* node = follows_product(r, id, reach) ? r.producer(id) : nullptr;
  if (node == nullptr || is(*node, "Conv")) {
    if (const Node* source = made_by(r, id, "Dequantize"); source != nullptr && constant_scale(r, *source))
      return r.add_like(*source, {source->inputs[0], over(source->inputs[1]), source->input(2)})[0];
    const WithScalar scaled = with_scalar(r, made_by(r, id, "Mul"));
    const bool is_scaled = scaled.value != kNoValue;
    return r.add("Mul",
                 {is_scaled ? scaled.value : id, over(r.scalar(DType::kF32, is_scaled ? scaled.scalar : 1))});
  }
  std::vector<ValueId> inputs = node->inputs;
  if (!quantized::has_int32_sums(*node)) {
    for (ValueId& input : inputs) input = divided(r, input, divisor, reach - 1);
  } else {
    inputs[quantized::kBScale] = over(inputs[quantized::kBScale]);
    const ValueId bias = node->input(quantized::kBias);
    if (bias != kNoValue && r.dtype(bias) == DType::kF32) inputs[quantized::kBias] = over(bias);
  }
  return r.add_like(*node, std::move(inputs))[0];
}

// Whether the bound at `id` does nothing that saturation would not.
bool is_implied_bound(const Rewriter& r, ValueId id, const Grid& grid) {
  const Node* node = sole_source(r, id);
  if (node == nullptr || !is_bound(r, *node)) return false;
  const double level =
      with_scalar(r, node).scalar / grid.scale + grid.zero_point + (grid.dtype == DType::kI8 ? 128 : 0);
  return is(*node, "Max") ? level <= 0.25 : level >= 254.75;
}

// The product of a dequantized tensor and a smaller one, over `divisor`. The smaller takes both scales and
// the division.
// The larger then has a Dequantize of its own, so a squeeze-and-excitation stores its image in bytes alone.
ValueId gated(Rewriter& r, const Node& mul, double divisor) {
  for (const auto& [tensor, gate] : either_order(mul)) {
    const OnGrid large = as_dequantization(r, tensor);
    const OnGrid small = as_dequantization(r, gate);
    if (large.value == kNoValue || small.value == kNoValue || r.rank(gate) < 0 ||
        !same_dims(r, tensor, mul.outputs[0]) || product(r.dims(gate)) == product(r.dims(tensor)))
      continue;
    const double scale = large.grid.scale * small.grid.scale / divisor;
    if (scale < 1e-12 || scale > 1e12) continue;
    return r.add("Mul", {dequantize(r, large.value, {large.grid.dtype, 1, large.grid.zero_point}),
                         dequantize(r, small.value, {small.grid.dtype, scale, small.grid.zero_point})});
  }
  return kNoValue;
}

// quantize(x) in fewer or narrower steps; kNoValue where there is no better way.
ValueId requantized(Rewriter& r, ValueId x, const Grid& grid, int reach) {
  if (const OnGrid source = as_dequantization(r, x); source.value != kNoValue && source.grid == grid)
    return source.value;
  const Node* node = reach == 0 ? nullptr : sole_source(r, x);
  if (node == nullptr) return kNoValue;
  const auto part = [&](ValueId value) {
    const ValueId better = requantized(r, value, grid, reach - 1);
    return better != kNoValue ? better : quantize(r, value, grid);
  };
  if (is_implied_bound(r, x, grid)) return part(node->inputs[0]);
  if (is(*node, "Concat") || is_pool_of_elements(*node)) {
    std::vector<ValueId> inputs = node->inputs;
    std::ranges::transform(inputs, inputs.begin(), part);
    return r.add_like(*node, std::move(inputs))[0];
  }
  if (node->op->kind == OpKind::kReshape || node->op->kind == OpKind::kTranspose) {
    std::vector<ValueId> inputs = node->inputs;
    inputs[0] = requantized(r, inputs[0], grid, reach - 1);
    return inputs[0] == kNoValue ? kNoValue : r.add_like(*node, std::move(inputs))[0];
  }
  if (const ValueId steps = is(*node, "Mul") && grid.scale != 1 ? gated(r, *node, grid.scale) : kNoValue;
      steps != kNoValue)
    return quantize(r, steps, {grid.dtype, 1, grid.zero_point});
  if (grid.scale == 1 || !follows_product(r, x, kReach)) return kNoValue;
  return quantize(r, divided(r, x, r.scalar(DType::kF32, grid.scale), kReach),
                  {grid.dtype, 1, grid.zero_point});
}

}  // namespace

bool quantize_early(Rewriter& r, const Node& node) {
  const OnGrid reals = as_quantization(r, node);
  const ValueId bytes = reals.value == kNoValue ? kNoValue : requantized(r, reals.value, reals.grid, kReach);
  return bytes != kNoValue && r.replace(node, {bytes});
}

}  // namespace npurt::rewrites
