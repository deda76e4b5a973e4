// Ops that only move, pick or average a dequantized tensor's elements work on its bytes instead.
#include <algorithm>
#include <cmath>

#include "formats/element.h"
#include "fusion/rewrites/match.h"
#include "fusion/rewrites/quantized_forms.h"
#include "graph/ops/nn/window.h"
#include "graph/ops/quantized/integer_products.h"
#include "graph/ops/quantized/quantized.h"

namespace npurt::rewrites {
namespace {

// A larger window is mostly a global pool, whose one result for each channel is not worth a filter.
constexpr int64_t kMostAveragedTaps = 49;

// Constants stay as they are, for the rules that look for weights.
OnGrid dequantized_activation(const Rewriter& r, const Node& node) {
  const OnGrid source = as_dequantization(r, node.input(0));
  return source.value == kNoValue || r.value(source.value).constant ? OnGrid{} : source;
}

bool pads_with_zero_or_elements(const Rewriter& r, const Node& pad) {
  if (pad.attributes.text("mode") != "constant" || pad.input(2) == kNoValue) return true;
  const std::optional<double> fill = single_number(r, pad.inputs[2]);
  return fill == 0.0 && !std::signbit(*fill);
}

}  // namespace

bool move_bytes(Rewriter& r, const Node& node) {
  const bool pads = is(node, "Pad") && pads_with_zero_or_elements(r, node);
  if (!pads && !node.op->is_view() && node.op->kind != OpKind::kGather && !is(node, "Tile") &&
      !is_pool_of_elements(node))
    return false;
  const OnGrid source = dequantized_activation(r, node);
  if (source.value == kNoValue) return false;
  std::vector<ValueId> inputs = node.inputs;
  inputs[0] = source.value;
  if (pads) {
    inputs.resize(std::max<size_t>(inputs.size(), 3), kNoValue);
    inputs[2] = r.scalar(source.grid.dtype, source.grid.zero_point);
  }
  return r.replace(node, {dequantize(r, r.add_like(node, std::move(inputs))[0], source.grid)});
}

// Where each window has the same count, the pool is a depthwise convolution by ones.
bool average_bytes(Rewriter& r, const Node& node) {
  const auto* dims = is(node, "AveragePool") ? node.parameters.find<WindowDims>() : nullptr;
  if (dims == nullptr || !constant_shape(dims->sizes()) || node.attributes.integer("ceil_mode") != 0)
    return false;
  const OnGrid source = dequantized_activation(r, node);
  if (source.value == kNoValue || r.rank(source.value) < 3 || !r.dims(source.value)[1].is_constant())
    return false;
  const Window window = dims->evaluate({});
  Shape pads = window.pads_begin;
  pads.insert(pads.end(), window.pads_end.begin(), window.pads_end.end());
  const int64_t channels = r.dims(source.value)[1].constant();
  const int64_t taps = element_count(window.kernel);
  Shape sizes{channels, 1};
  sizes.insert(sizes.end(), window.kernel.begin(), window.kernel.end());
  if (taps > kMostAveragedTaps || !integer::is_depthwise(sizes, channels) ||
      (node.attributes.integer("count_include_pad") == 0 && pads != Shape(pads.size(), 0)) ||
      !r.budget().allows(static_cast<double>(channels) * static_cast<double>(taps)))
    return false;
  const Tensor ones = Tensor::allocate(DType::kI8, sizes);
  std::ranges::fill(ones.bytes(), std::byte{1});
  const quantized::IntegerOperands operands{
      .a = source.value,
      .b = r.constant(r.budget().charged(ones)),
      .scale = r.scalar(DType::kF32, source.grid.scale / static_cast<double>(taps)),
      .a_zero_point = r.scalar(source.grid.dtype, source.grid.zero_point)};
  const Attributes attributes{
      {"dilations", window.dilations}, {"group", channels}, {"pads", pads}, {"strides", window.strides}};
  return r.replace(node, {r.add("QuantConv", operands.inputs(), attributes)});
}

}  // namespace npurt::rewrites
