#include "fusion/rewrites/quantized_forms.h"

#include <algorithm>
#include <cmath>

#include "fusion/rewrites/match.h"
#include "fusion/rewrites/rules.h"

namespace npurt::rewrites {
namespace {

bool holds(DType dtype, double number) {
  const double lowest = dtype == DType::kI8 ? -128 : 0;
  return number >= lowest && number <= lowest + 255 && number == std::floor(number);
}

bool is_ordinary(const Grid& grid) {
  return grid.scale > 1e-12 && grid.scale < 1e12 && holds(grid.dtype, grid.zero_point);
}

ValueId with_number(Rewriter& r, std::string_view op, ValueId x, double number, double neutral) {
  return number == neutral ? x : r.add(op, {x, r.scalar(DType::kF32, number)});
}

ValueId cast(Rewriter& r, ValueId x, DType to) {
  return r.add("Cast", {x}, {{"to", static_cast<int64_t>(to)}});
}

// Steps from `id` to the other operand, if it is an inner `op` with a number, and returns that number.
double peel(const Rewriter& r, ValueId& id, std::string_view op, double neutral) {
  const WithScalar operands = with_scalar(r, inner(r, id, op));
  if (operands.value == kNoValue) return neutral;
  id = operands.value;
  return operands.scalar;
}

// Weights stay bytes until the rules have seen them. Scales and zero points have one long axis at most.
bool fold_but_for_weights(Rewriter& r, const Node& node) {
  const bool widens_weights = is(node, "Cast") && is_byte(r.dtype(node.inputs[0])) &&
                              r.rank(node.inputs[0]) >= 2 && !is_byte(r.dtype(node.outputs[0]));
  return !widens_weights && fold_without_rounding(r, node);
}

constexpr Rule kSimplifications[] = {remove_no_op, fold_known_contents, fold_but_for_weights,
                                     fold_weight_shift};
constexpr Rule kPatterns[] = {recognise_integer_product, read_scaled_bytes, absorb_into_integer_product,
                              pool_bytes, quantize_early};

}  // namespace

ValueId quantize(Rewriter& r, ValueId x, const Grid& grid) {
  const ValueId steps = r.add("Round", {with_number(r, "Div", x, grid.scale, 1)});
  return cast(r, with_number(r, "Add", steps, grid.zero_point, 0), grid.dtype);
}

ValueId dequantize(Rewriter& r, ValueId bytes, const Grid& grid) {
  return with_number(r, "Mul", with_number(r, "Sub", cast(r, bytes, DType::kF32), grid.zero_point, 0),
                     grid.scale, 1);
}

OnGrid as_quantization(const Rewriter& r, const Node& cast) {
  if (!is(cast, "Cast") || r.dtype(cast.inputs[0]) != DType::kF32) return {};
  OnGrid found{cast.inputs[0], {r.dtype(cast.outputs[0])}};
  found.grid.zero_point = peel(r, found.value, "Add", 0);
  found.value = argument_of(r, found.value, "Round");
  found.grid.scale = peel(r, found.value, "Div", 1);
  return is_byte(found.grid.dtype) && is_ordinary(found.grid) ? found : OnGrid{};
}

bool varies_only_along(const Rewriter& r, ValueId id, ValueId tensor, int axis) {
  if (id == kNoValue) return true;
  if (r.rank(id) < 0 || r.rank(id) > std::max(r.rank(tensor), 0)) return false;
  const Dim count = product(r.dims(id));
  const int own_axis = axis - (r.rank(tensor) - r.rank(id));
  return count == 1 || (own_axis >= 0 && r.dims(id)[own_axis] == count && r.dims(tensor)[axis] == count);
}

Dequantized as_dequantized(const Rewriter& r, ValueId id) {
  Dequantized found;
  for (const auto& [op, operand] : {std::pair{"Mul", &found.scale}, {"Sub", &found.zero_point}}) {
    if (const Node* node = made_by(r, id, op)) {
      id = node->inputs[0];
      *operand = node->inputs[1];
    }
  }
  const Node* cast = made_by(r, id, "Cast");
  if (cast == nullptr || r.dtype(id) != DType::kF32 || !is_byte(r.dtype(cast->inputs[0]))) return {};
  found.bytes = cast->inputs[0];
  return found;
}

OnGrid as_dequantization(const Rewriter& r, ValueId id) {
  const Dequantized found = as_dequantized(r, id);
  if (found.bytes == kNoValue) return {};
  const auto number = [&](ValueId operand, double absent) {
    return operand == kNoValue ? absent : scalar_beside(r, operand, found.bytes).value_or(NAN);
  };
  const Grid grid{r.dtype(found.bytes), number(found.scale, 1), number(found.zero_point, 0)};
  return is_ordinary(grid) ? OnGrid{found.bytes, grid} : OnGrid{};
}

std::optional<std::vector<double>> elements_in(const Rewriter& r, ValueId id, DType dtype) {
  std::optional<std::vector<double>> elements = finite_elements(r, id);
  if (elements && !std::ranges::all_of(*elements, [&](double number) { return holds(dtype, number); }))
    return std::nullopt;
  return elements;
}

bool has_bytes(const Graph& graph) {
  const auto makes_bytes = [](const Node& node) {
    return is(node, "Cast") && is_byte(static_cast<DType>(node.attributes.integer("to")));
  };
  return std::ranges::any_of(graph.nodes, makes_bytes) ||
         std::ranges::any_of(graph.inputs, is_byte, &Port::dtype) ||
         std::ranges::any_of(graph.values, [](const Value& value) {
           return value.constant && is_byte(value.constant->desc.dtype);
         });
}

void keep_quantized(Graph& graph, const FoldingBudget& budget) {
  Rewriter rewriter(graph, kSimplifications, budget);
  rewriter.sweep([](Rewriter&, const Node&) { return false; });
  rewriter.sweep([](Rewriter& r, const Node& node) { return apply_first(kPatterns, r, node); });
}

}  // namespace npurt::rewrites
