// Experimental ops of ONNX's first releases, which ONNX Runtime still runs.
#include "formats/element.h"
#include "graph/compose/norms.h"
#include "importers/onnx/lowering.h"
#include "importers/onnx/lowerings/expectations.h"

#include <algorithm>

namespace npurt::onnx {
namespace {

void lower_affine(Lowering& node) {
  const ValueId scaled = node.with_scalar("Mul", node.input(0), node.real("alpha", 1));
  node.result(node.with_scalar("Add", scaled, node.real("beta", 0)));
}

void lower_image_scaler(Lowering& node) {
  const ValueId x = expect_rank(node, node.input(0), "the image", 4);
  const ValueId scaled = node.with_scalar("Mul", x, node.real("scale", 1));
  const std::vector<double> listed = node.reals("bias");
  if (listed.empty()) return node.result(scaled);
  const ValueId bias = node.constant(from_doubles(node.dtype(x), {std::ssize(listed)}, listed));
  node.result(scale_channels(node, expect_shape(node, scaled, "the bias", bias, {node.size_list(x, 1)}),
                             kNoValue, bias));
}

// The border is left, top, right and bottom. With `scale`, a height and a width, the last two do not count.
void lower_crop(Lowering& node) {
  const ValueId x = expect_rank(node, node.input(0), "the image", 4);
  const Shape border = node.integers("border");
  const Shape scale = node.integers("scale");
  node.require(border.size() == 4 && std::ranges::min(border) >= 0, "border must be four counts");
  node.require(scale.empty() || scale.size() == 2, "scale must be a height and a width");
  const ValueId starts = node.list({border[1], border[0]});
  const ValueId ends = scale.empty() ? node.add("Sub", {node.shape(x, 2), node.list({border[3], border[2]})})
                                     : node.add("Add", {starts, node.list(scale)});
  const ValueId y = node.add("Slice", {x, starts, ends, node.list({2, 3})});
  node.result(
      expect_sizes(node, y, "the cropped image", node.shape(y, 2), {node.add("Sub", {ends, starts})}));
}

}  // namespace

std::vector<LoweringDef> early_image_lowerings() {
  return {
      {"Affine", "alpha beta", lower_affine},
      {"Crop", "border scale", lower_crop},
      {"ImageScaler", "bias scale", lower_image_scaler},
  };
}

}  // namespace npurt::onnx
