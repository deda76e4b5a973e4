// Conv(Pad(x, zeros around the image)) becomes a Conv with more padding.
#include <algorithm>

#include "base/checked.h"
#include "fusion/rewrites/match.h"
#include "fusion/rewrites/rules.h"

namespace npurt::rewrites {
namespace {

// The begins and then the ends of the spatial axes, where the node adds zeros there and does nothing else.
std::optional<Shape> spatial_zero_padding(const Rewriter& r, const Node& pad) {
  const auto* padding = pad.parameters.find<Padding>();
  const std::optional<Shape> pads = padding != nullptr ? constant_shape(padding->sizes()) : std::nullopt;
  if (!pads || pads->empty() || pad.attributes.text("mode") != "constant") return std::nullopt;
  if (pad.input(2) != kNoValue && scalar_beside(r, pad.inputs[2], pad.inputs[0]) != 0.0) return std::nullopt;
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
  const Node* pad = is(node, "Conv") ? made_by(r, node.inputs[0], "Pad") : nullptr;
  if (pad == nullptr) return false;
  const std::string& auto_pad = node.attributes.text("auto_pad");
  std::optional<Shape> pads = spatial_zero_padding(r, *pad);
  if (!pads || (auto_pad != "NOTSET" && auto_pad != "VALID")) return false;
  // An infinite weight times a real zero is NaN, while a Conv may skip its own padding.
  if (!finite_elements(r, node.inputs[1])) return false;

  if (const Shape& own = node.attributes.integers("pads"); auto_pad == "NOTSET" && !own.empty()) {
    if (own.size() != pads->size()) return false;
    std::transform(own.begin(), own.end(), pads->begin(), pads->begin(), checked_add);
  }
  Attributes attributes = node.attributes;
  attributes.set("auto_pad", "NOTSET");
  attributes.set("pads", *pads);
  return r.replace(node, {r.add("Conv", {pad->inputs[0], node.inputs[1], node.input(2)}, attributes)});
}

}  // namespace npurt::rewrites
