#include "fusion/rewrites/quantized_forms.h"

#include <algorithm>
#include <cmath>

#include "formats/element.h"
#include "fusion/rewrites/match.h"
#include "fusion/rewrites/rules.h"
#include "graph/ops/quantized/linear_quantization.h"

namespace npurt::rewrites {
namespace {

bool holds(DType dtype, double number) {
  const double lowest = dtype == DType::kI8 ? -128 : 0;
  return number >= lowest && number <= lowest + 255 && number == std::floor(number);
}

bool is_ordinary(const Grid& grid) {
  return grid.scale > 1e-12 && grid.scale < 1e12 && holds(grid.dtype, grid.zero_point);
}

// The first operand of a Quantize or Dequantize with its grid, if that is an ordinary one of bytes.
OnGrid on_grid(const Rewriter& r, const Node& node, DType dtype) {
  const Grid grid{dtype, constant_scale(r, node).value_or(NAN),
                  node.input(2) == kNoValue ? 0 : single_number(r, node.inputs[2]).value_or(NAN)};
  return is_byte(dtype) && is_ordinary(grid) ? OnGrid{node.inputs[0], grid} : OnGrid{};
}

std::vector<ValueId> operands_on(Rewriter& r, ValueId x, const Grid& grid) {
  return {x, r.scalar(DType::kF32, grid.scale),
          grid.zero_point == 0 ? kNoValue : r.scalar(grid.dtype, grid.zero_point)};
}

// Weights stay bytes until the rules have seen them. Scales and zero points have one long axis at most.
bool fold_but_for_weights(Rewriter& r, const Node& node) {
  const bool widens_weights = (is(node, "Dequantize") || is(node, "Cast")) &&
                              is_byte(r.dtype(node.inputs[0])) && r.rank(node.inputs[0]) >= 2 &&
                              !is_byte(r.dtype(node.outputs[0]));
  return !widens_weights && fold_without_rounding(r, node);
}

constexpr Rule kSimplifications[] = {remove_no_op, fold_known_contents, fold_but_for_weights,
                                     fold_weight_shift};
constexpr Rule kPatterns[] = {recognise_integer_product,
                              read_scaled_bytes,
                              absorb_into_integer_product,
                              move_bytes,
                              average_bytes,
                              quantize_early};

}  // namespace

ValueId quantize(Rewriter& r, ValueId x, const Grid& grid) {
  return r.add("Quantize", operands_on(r, x, grid), {{"to", static_cast<int64_t>(grid.dtype)}});
}

ValueId dequantize(Rewriter& r, ValueId bytes, const Grid& grid) {
  return r.add("Dequantize", operands_on(r, bytes, grid));
}

OnGrid as_quantization(const Rewriter& r, const Node& node) {
  if (!is(node, "Quantize") || r.dtype(node.inputs[0]) != DType::kF32 ||
      node.attributes.integer("precision") != 0)
    return {};
  return on_grid(r, node, r.dtype(node.outputs[0]));
}

OnGrid as_dequantization(const Rewriter& r, ValueId id) {
  const Node* node = made_by(r, id, "Dequantize");
  return node != nullptr ? on_grid(r, *node, r.dtype(node->inputs[0])) : OnGrid{};
}

Dequantized as_dequantized(const Rewriter& r, ValueId id) {
  const Node* node = made_by(r, id, "Dequantize");
  const auto* granularity = node != nullptr ? node->parameters.find<Granularity>() : nullptr;
  if (granularity == nullptr || granularity->block != 0 || !is_byte(r.dtype(node->inputs[0])) ||
      r.dtype(node->inputs[1]) != DType::kF32)
    return {};
  return {.bytes = node->inputs[0],
          .scale = constant_scale(r, *node) == 1 ? kNoValue : node->inputs[1],
          .zero_point = node->input(2),
          .axis = granularity->axis};
}

std::optional<double> single_number(const Rewriter& r, ValueId id) {
  if (!r.value(id).constant || product(r.dims(id)) != 1) return std::nullopt;
  return to_doubles(to_plain(*r.value(id).constant))[0];
}

std::optional<double> constant_scale(const Rewriter& r, const Node& node) {
  return r.dtype(node.inputs[1]) == DType::kF32 ? single_number(r, node.inputs[1]) : std::nullopt;
}

std::optional<std::vector<double>> elements_in(const Rewriter& r, ValueId id, DType dtype) {
  std::optional<std::vector<double>> elements = finite_elements(r, id);
  if (elements && !std::ranges::all_of(*elements, [&](double number) { return holds(dtype, number); }))
    return std::nullopt;
  return elements;
}

// A window of padding alone gives minus infinity, which no byte stands for.
bool is_pool_of_elements(const Node& pool) {
  if (!is(pool, "MaxPool")) return false;
  const Shape& pads = pool.attributes.integers("pads");
  const Shape& kernel = pool.attributes.integers("kernel_shape");
  for (size_t i = 0; i < pads.size(); ++i) {
    if (kernel.empty() || pads[i] >= kernel[i % kernel.size()]) return false;
  }
  return std::ranges::all_of(pool.attributes.integers("dilations"), [](int64_t step) { return step == 1; });
}

bool has_bytes(const Graph& graph) {
  const auto makes_bytes = [](const Node& node) {
    return (is(node, "Quantize") || is(node, "Cast")) &&
           is_byte(static_cast<DType>(node.attributes.integer("to")));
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
