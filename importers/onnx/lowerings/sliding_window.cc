// Convolutions and pools.
#include "graph/compose/along_axes.h"
#include "importers/onnx/lowering.h"
#include "importers/onnx/lowerings/expectations.h"

namespace npurt::onnx {
namespace {

void lower_deform_conv(Lowering& node) {
  node.result(
      node.add("DeformConv",
               {node.input(0), node.input(1), node.optional_input(3), node.input(2), node.optional_input(4)},
               node.attributes_for("DeformConv")));
}

ValueId pool(Lowering& node, std::string_view op, ValueId x) {
  return node.add(op, {x}, node.attributes_for(op));
}

void lower_max_pool(Lowering& node) {
  node.result(pool(node, "MaxPool", node.input(0)));
  if (node.wants(1)) node.set_output(1, pool(node, "MaxPoolIndices", node.input(0)));
}

void lower_global_average_pool(Lowering& node) {
  node.result(reduce_from(node, "ReduceMean", node.input(0), 2));
}
void lower_global_max_pool(Lowering& node) { node.result(reduce_from(node, "ReduceMax", node.input(0), 2)); }

void lower_lp_pool(Lowering& node) {
  const auto p = static_cast<double>(node.integer("p", 2));
  node.require(p > 0, "p must be positive");
  const ValueId x = node.input(0);
  const ValueId powers = node.with_scalar("Pow", node.add("Abs", {node.widen(x)}), p);
  const ValueId sums =
      node.op() == "LpPool" ? pool(node, "SumPool", powers) : reduce_from(node, "ReduceSum", powers, 2);
  node.result(node.cast(node.with_scalar("Pow", sums, 1 / p), node.dtype(x)));
}

// The sizes of the smallest input that the pool would have shrunk to `x`.
ValueId unpooled_sizes(Lowering& node, ValueId x) {
  const Shape kernel = node.integers("kernel_shape");
  const auto axes = static_cast<int64_t>(kernel.size());
  const Shape strides = node.has_attribute("strides") ? node.integers("strides") : Shape(axes, 1);
  const Shape pads = node.has_attribute("pads") ? node.integers("pads") : Shape(2 * axes, 0);
  node.require(std::ssize(strides) == axes && std::ssize(pads) == 2 * axes &&
                   node.known_rank(x).value_or(axes + 2) == axes + 2,
               "the input, kernel_shape, strides and pads disagree on the number of spatial axes");
  const ValueId starts = node.add("Mul", {node.with_scalar("Sub", node.shape(x, 2), 1), node.list(strides)});
  const ValueId padding = node.add(
      "Add", {node.list({pads.begin(), pads.begin() + axes}), node.list({pads.begin() + axes, pads.end()})});
  return node.concat(
      {node.shape(x, 0, 2), node.add("Sub", {node.add("Add", {starts, node.list(kernel)}), padding})});
}

// The indices count in the result, as MaxPool's do in its input.
void lower_max_unpool(Lowering& node) {
  const ValueId x = node.input(0);
  const ValueId sizes = node.has(2) ? node.input(2) : unpooled_sizes(node, x);
  const ValueId zeros =
      node.add("Expand", {node.scalar_like(x, 0), node.reduce("ReduceProd", sizes, {0}, true)});
  const ValueId indices =
      expect_not_negative(node, shaped_input(node, 1, "the indices", {node.shape(x)}), "the indices");
  const ValueId flat =
      node.add("ScatterElements", {zeros, node.reshape_to(indices, {-1}), node.reshape_to(x, {-1})});
  node.result(node.reshape(flat, sizes));
}

}  // namespace

std::vector<LoweringDef> sliding_window_lowerings() {
  return {
      {"AveragePool", "auto_pad ceil_mode count_include_pad dilations kernel_shape pads strides"},
      {"Col2Im", "dilations pads strides"},
      {"Conv", "auto_pad dilations group kernel_shape pads strides"},
      {"ConvTranspose", "auto_pad dilations group kernel_shape output_padding output_shape pads strides"},
      {"DeformConv", "dilations group kernel_shape offset_group pads strides", lower_deform_conv},
      {"GlobalAveragePool", "", lower_global_average_pool},
      {"GlobalLpPool", "p", lower_lp_pool},
      {"GlobalMaxPool", "", lower_global_max_pool},
      {"LpPool", "auto_pad ceil_mode dilations kernel_shape p pads strides", lower_lp_pool},
      {"MaxPool", "auto_pad ceil_mode dilations kernel_shape pads storage_order strides", lower_max_pool},
      {"MaxUnpool", "kernel_shape pads strides", lower_max_unpool},
  };
}

}  // namespace npurt::onnx
