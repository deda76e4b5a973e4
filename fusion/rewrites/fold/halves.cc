// Folds constants without the roundings to 16 bits that a run would not make either. A result that a half
// type cannot hold stays a float32 constant behind a nominal Cast.
#include <algorithm>
#include <cmath>

#include "formats/element.h"
#include "fusion/rewrites/match.h"
#include "fusion/rewrites/rules.h"
#include "graph/half_precision.h"

namespace npurt::rewrites {
namespace {

// Weights are worth half their size, so they may be rounded where they are within the type's range. Scalars
// and vectors must be exact.
bool fits(const Tensor& tensor, DType half) {
  const std::vector<double> numbers = to_doubles(tensor);
  const std::vector<double> rounded = to_doubles(from_doubles(half, tensor.shape, numbers));
  const bool is_weight = std::ranges::count_if(tensor.shape, [](int64_t size) { return size > 1; }) > 1;
  double largest = 0;
  double error = 0;
  for (size_t i = 0; i < numbers.size(); ++i) {
    if (!std::isfinite(numbers[i])) continue;
    largest = std::max(largest, std::abs(numbers[i]));
    error = std::max(error, std::abs(rounded[i] - numbers[i]));
  }
  return error <= (is_weight ? largest * (half == DType::kF16 ? 0x1p-11 : 0x1p-8) : 0);
}

ValueId cast_half(Rewriter& r, ValueId id, DType to) {
  return r.add("Cast", {id}, {{"to", static_cast<int64_t>(to)}});
}

bool fold_nominal_cast(Rewriter& r, const Node& node) {
  const ValueId x = node.inputs[0];
  const DType half = r.dtype(node.outputs[0]);
  if (r.dtype(x) == DType::kF32) return fits(to_plain(*r.value(x).constant), half) && fold_constants(r, node);
  const ValueId wide = cast_half(r, x, DType::kF32);
  return r.value(wide).constant && r.replace(node, r.add_like(node, {wide}));
}

bool fold_in_float32(Rewriter& r, const Node& node) {
  std::vector<ValueId> inputs = node.inputs;
  for (ValueId& input : inputs) {
    if (input == kNoValue || !is_half(r.dtype(input))) continue;
    input = r.value(input).constant ? cast_half(r, input, DType::kF32) : constant_behind(r, input);
  }
  std::vector<ValueId> results = r.add_like(node, std::move(inputs));
  if (!std::ranges::all_of(results, [&](ValueId id) { return r.value(id).constant != nullptr; }))
    return false;
  for (size_t i = 0; i < results.size(); ++i) {
    const DType declared = r.dtype(node.outputs[i]);
    if (r.dtype(results[i]) != declared) results[i] = r.add("Cast", {results[i]}, nominal_cast(declared));
  }
  return r.replace(node, std::move(results));
}

}  // namespace

bool fold_without_rounding(Rewriter& r, const Node& node) {
  bool reads_halves = false;
  bool reads_unrounded = false;
  for (const ValueId input : node.inputs) {
    if (input == kNoValue) continue;
    if (constant_behind(r, input) == kNoValue) return false;
    reads_halves |= is_half(r.dtype(input));
    reads_unrounded |= !r.value(input).constant;
  }
  if (node.op->element_use == ElementUse::kStored) return fold_constants(r, node);
  if (is(node, "Cast") && !reads_unrounded) {
    const bool is_nominal = is_half(r.dtype(node.outputs[0])) && is_nominal_cast(node);
    return is_nominal ? fold_nominal_cast(r, node) : fold_constants(r, node);
  }
  const bool computes = reads_unrounded || (reads_halves && !moves_elements(node));
  return computes ? fold_in_float32(r, node) : fold_constants(r, node);
}

}  // namespace npurt::rewrites
