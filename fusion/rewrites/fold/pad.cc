// Conv(Pad(x, zeros around the image)) becomes a Conv with more padding. Among bytes, the zero point is zero.
#include <algorithm>

#include "base/checked.h"
#include "fusion/rewrites/match.h"
#include "fusion/rewrites/quantized_forms.h"
#include "fusion/rewrites/rules.h"
#include "graph/ops/quantized/quantized.h"

namespace npurt::rewrites {
namespace {

// The begins and then the ends of the spatial axes, where the node adds `zero` there and does nothing else.
std::optional<Shape> spatial_zero_padding(const Rewriter& r, const Node& pad, double zero) {
  const auto* padding = pad.parameters.find<Padding>();
  const std::optional<Shape> pads = padding != nullptr ? constant_shape(padding->sizes()) : std::nullopt;
  if (!pads || pads->empty() || pad.attributes.text("mode") != "constant") return std::nullopt;
  if ((pad.input(2) == kNoValue ? 0.0 : scalar_beside(r, pad.inputs[2], pad.inputs[0])) != zero)
    return std::nullopt;
  Shape spatial;
  for (size_t i = 0; i < pads->size(); ++i) {
    const bool is_spatial = i % (pads->size() / 2) >= 2;
    if (is_spatial ? (*pads)[i] < 0 : (*pads)[i] != 0) return std::nullopt;
    if (is_spatial) spatial.push_back((*pads)[i]);
  }
  return spatial;
}

}  // namespace

bool fold_pad(Rewriter& r, const Node& node) {
  const bool is_integer_conv = is(node, "QuantConv");
  if (!is_integer_conv && !is(node, "Conv")) return false;
  const OnGrid bytes = as_dequantization(r, node.inputs[0]);
  const Node* pad = made_by(r, bytes.value != kNoValue ? bytes.value : node.inputs[0], "Pad");
  const ValueId zero_point = is_integer_conv ? node.input(quantized::kAZeroPoint) : kNoValue;
  const std::optional<double> zero = zero_point != kNoValue    ? single_number(r, zero_point)
                                     : bytes.value != kNoValue ? bytes.grid.zero_point
                                                               : 0;
  if (pad == nullptr || !zero) return false;
  const std::string& auto_pad = node.attributes.text("auto_pad");
  std::optional<Shape> pads = spatial_zero_padding(r, *pad, *zero);
  if (!pads || (auto_pad != "NOTSET" && auto_pad != "VALID")) return false;
  // An infinite weight times a real zero is NaN, while a Conv may skip its own padding.
  if (!is_integer_conv && !finite_elements(r, node.inputs[1])) return false;

  if (const Shape& own = node.attributes.integers("pads"); auto_pad == "NOTSET" && !own.empty()) {
    if (own.size() != pads->size()) return false;
    std::transform(own.begin(), own.end(), pads->begin(), pads->begin(), checked_add);
  }
  Attributes attributes = node.attributes;
  attributes.set("auto_pad", "NOTSET");
  attributes.set("pads", *pads);
  std::vector<ValueId> inputs = node.inputs;
  inputs[0] = bytes.value != kNoValue ? dequantize(r, pad->inputs[0], bytes.grid) : pad->inputs[0];
  return r.replace(node, {r.add(node.op->name, std::move(inputs), attributes)});
}

}  // namespace npurt::rewrites
