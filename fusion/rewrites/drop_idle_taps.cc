// A Conv loses the taps that meet only its padding, as the wide dilations of a segmenter's head have on a
// small image.
#include <algorithm>

#include "base/checked.h"
#include "fusion/rewrites/match.h"
#include "fusion/rewrites/rules.h"
#include "graph/ops/nn/window.h"

namespace npurt::rewrites {

bool drop_idle_taps(Rewriter& r, const Node& node) {
  const auto* given = is(node, "Conv") ? node.parameters.find<WindowDims>() : nullptr;
  if (given == nullptr || r.rank(node.inputs[0]) < 3 || r.rank(node.outputs[0]) < 3 ||
      !constant_shape(given->sizes()))
    return false;
  const std::optional<Shape> image = constant_shape(std::span(r.dims(node.inputs[0])).subspan(2));
  const std::optional<Shape> output = constant_shape(std::span(r.dims(node.outputs[0])).subspan(2));
  if (!image || !output || element_count(*image) == 0 || element_count(*output) == 0) return false;

  Window window = given->evaluate({});
  Shape firsts;
  Shape ends;
  Shape axes;
  for (size_t axis = 0; axis < image->size(); ++axis) {
    int64_t& dilation = window.dilations[axis];
    const int64_t pad = window.pads_begin[axis];
    const int64_t travel = ((*output)[axis] - 1) * window.strides[axis];
    const int64_t first = ceil_div(std::max<int64_t>(pad - travel, 0), dilation);
    const int64_t end = std::min(window.kernel[axis], ((*image)[axis] - 1 + pad) / dilation + 1);
    const int64_t before = pad - first * dilation;
    const int64_t after = travel + (end - first - 1) * dilation + 1 - (*image)[axis] - before;
    // What remains must need no cropping.
    if (end <= first || end - first == window.kernel[axis] || before < 0 || after <= -window.strides[axis])
      continue;
    firsts.push_back(first);
    ends.push_back(end);
    axes.push_back(static_cast<int64_t>(axis) + 2);
    window.pads_begin[axis] = before;
    window.pads_end[axis] = std::max<int64_t>(after, 0);
    if (end - first == 1) dilation = 1;
    window.kernel[axis] = end - first;
  }
  // Shared weights would be stored twice.
  if (axes.empty() || r.readers(node.inputs[1]) > 1 || !finite_elements(r, node.inputs[1])) return false;

  Attributes attributes = node.attributes;
  Shape pads = window.pads_begin;
  pads.insert(pads.end(), window.pads_end.begin(), window.pads_end.end());
  attributes.set("auto_pad", "NOTSET");
  attributes.set("pads", pads);
  attributes.set("dilations", window.dilations);
  attributes.set("kernel_shape", window.kernel);
  const ValueId filters =
      r.add("Slice", {node.inputs[1], r.integers(firsts), r.integers(ends), r.integers(axes)});
  return r.replace(node, {r.add("Conv", {node.inputs[0], filters, node.input(2)}, attributes)});
}

}  // namespace npurt::rewrites
