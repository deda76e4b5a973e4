// Ops that sample images at computed positions, and the selection of regions.
#include "formats/element.h"
#include "importers/onnx/lowering.h"

namespace npurt::onnx {
namespace {

// Before opset 20, GridSample spelt its modes for two dimensions; so did some exporters of Upsample.
std::string interpolation_mode(const Lowering& node, std::string_view fallback) {
  const std::string mode = node.text("mode", fallback);
  return mode == "bilinear" || mode == "bicubic" ? mode.substr(2) : mode;
}

// Upsample, and Resize in opset 10.
void lower_upsample(Lowering& node) {
  const std::vector<double> listed = node.reals("scales");
  const ValueId scales =
      listed.empty() ? node.input(1) : node.constant(from_doubles(DType::kF32, {std::ssize(listed)}, listed));
  node.result(node.add("Resize", {node.input(0), kNoValue, scales},
                       {{"coordinate_transformation_mode", "asymmetric"},
                        {"mode", interpolation_mode(node, "nearest")},
                        {"nearest_mode", node.op() == "Upsample" ? "floor" : "ceil_if_shrinking"}}));
}

void lower_resize(Lowering& node) {
  if (node.opset() < 11) return lower_upsample(node);
  // Exporters pass empty tensors for the operands that they do not use.
  const auto used = [&](int input) {
    const std::optional<Dims> dims = node.has(input) ? node.dims(node.input(input)) : std::nullopt;
    return dims && product(*dims) == 0 ? kNoValue : node.optional_input(input);
  };
  const bool crops = node.text("coordinate_transformation_mode", "") == "tf_crop_and_resize";
  node.result(node.add("Resize", {node.input(0), crops ? used(1) : kNoValue, used(2), used(3)},
                       node.attributes_for("Resize")));
}

void lower_grid_sample(Lowering& node) {
  Attributes attributes = node.attributes_for("GridSample");
  attributes.set("mode", interpolation_mode(node, "linear"));
  node.result(node.add("GridSample", {node.input(0), node.input(1)}, std::move(attributes)));
}

// The pixel centres of an axis of `size` (a scalar), between -1 and 1.
ValueId axis_coordinates(Lowering& node, ValueId size, DType dtype) {
  const ValueId last = node.with_scalar("Sub", size, 1);
  const ValueId doubled = node.add("Sub", {node.with_scalar("Mul", node.iota(size), 2), last});
  const ValueId span = node.flag("align_corners") ? node.with_scalar("Max", last, 1) : size;
  return node.add("Div", {node.cast(doubled, dtype), node.cast(span, dtype)});
}

// Every pixel's (x, y, 1) or (x, y, z, 1) times the transposed matrices.
void lower_affine_grid(Lowering& node) {
  const ValueId theta = node.widen(node.input(0));
  const ValueId sizes = node.input(1);
  const std::optional<int64_t> rows = node.known_size(theta, 1);
  const int64_t axes = rows ? *rows : node.fixed_size(sizes, 0) - 2;
  node.require(axes == 2 || axes == 3, "the grid must have 2 or 3 spatial axes, not {}", axes);
  const ValueId image = node.slice(sizes, 0, 2, kToEnd);
  std::vector<ValueId> columns;
  for (int64_t axis = axes - 1; axis >= 0; --axis) {
    Shape along(axes, 1);
    along[axis] = -1;
    const ValueId size = node.add("Gather", {image, node.index(axis)});
    columns.push_back(node.reshape_to(axis_coordinates(node, size, node.dtype(theta)), along));
  }
  columns.push_back(node.scalar_like(theta, 1));
  for (ValueId& column : columns) column = node.reshape_to(node.add("Expand", {column, image}), {-1, 1});
  const ValueId points = node.add("MatMul", {node.concat(columns, 1), node.transpose(theta, {0, 2, 1})});
  const ValueId grid =
      node.reshape(points, node.concat({node.size_list(theta, 0), image, node.list({axes})}));
  node.result(node.cast(grid, node.dtype(node.input(0))));
}

void lower_roi_align(Lowering& node) {
  Attributes attributes = node.attributes_for("RoiAlign");
  attributes.set(
      "coordinate_transformation_mode",
      node.text("coordinate_transformation_mode", node.opset() < 16 ? "output_half_pixel" : "half_pixel"));
  node.result(node.add("RoiAlign", node.inputs(), std::move(attributes)));
}

void lower_non_max_suppression(Lowering& node) {
  const std::vector<ValueId> padded =
      node.add_multi("NonMaxSuppression", node.inputs(), node.attributes_for("NonMaxSuppression"), 2);
  node.result(node.first(padded[0], 0, padded[1]));
}

}  // namespace

std::vector<LoweringDef> resampling_lowerings() {
  return {
      {"AffineGrid", "align_corners", lower_affine_grid},
      {"GridSample", "align_corners mode padding_mode", lower_grid_sample, "Integers only in nearest mode."},
      {"MaxRoiPool", "pooled_shape spatial_scale"},
      {"NonMaxSuppression", "center_point_box", lower_non_max_suppression},
      {"Resize",
       "antialias axes coordinate_transformation_mode cubic_coeff_a exclude_outside extrapolation_value "
       "keep_aspect_ratio_policy mode nearest_mode",
       lower_resize,
       "Integers are rounded, as in ONNX's reference; ONNX Runtime truncates them in linear mode."},
      {"RoiAlign",
       "coordinate_transformation_mode mode output_height output_width sampling_ratio spatial_scale",
       lower_roi_align},
      {"Upsample", "mode scales", lower_upsample},
  };
}

}  // namespace npurt::onnx
