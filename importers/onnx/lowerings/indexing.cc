// Gathers, scatters, and the ops that are composed from their elements' positions.
#include "graph/compose/rearrange.h"
#include "importers/onnx/lowering.h"
#include "importers/onnx/lowerings/expectations.h"

namespace npurt::onnx {
namespace {

// Column minus row, for the matrices in the last two axes.
ValueId diagonals(Lowering& node, ValueId x) {
  return node.add("Sub", {positions(node, x, -1), positions(node, x, -2)});
}

void lower_trilu(Lowering& node) {
  const ValueId x = node.input(0);
  const ValueId k = node.has(1) ? scalar_input(node, 1, "k") : node.index(0);
  const ValueId kept =
      node.add(node.flag("upper", true) ? "GreaterOrEqual" : "LessOrEqual", {diagonals(node, x), k});
  node.result(node.add("Where", {kept, x, node.scalar_like(x, 0)}));
}

void lower_eye_like(Lowering& node) {
  const ValueId x = expect_rank(node, node.input(0), "the input", 2);
  const ValueId ones = node.add("Equal", {diagonals(node, x), node.index(node.integer("k", 0))});
  node.result(node.cast(ones, node.type("dtype", node.dtype(x))));
}

void lower_one_hot(Lowering& node) {
  const int64_t axis = node.integer("axis", -1);
  const ValueId depth = node.cast(scalar_input(node, 1, "depth"), DType::kI64);
  ValueId hot = node.unsqueeze(node.cast(node.input(0), DType::kI64), {axis});
  // Before opset 11, a negative index is out of range and lights nothing.
  if (node.opset() >= 11) {
    hot = node.add("Where", {node.with_scalar("Less", hot, 0), node.add("Add", {hot, depth}), hot});
  }
  const ValueId all = node.iota(depth);
  const ValueId checked = expect_sizes(node, all, "depth", node.unsqueeze(depth, {0}), {node.shape(all)});
  const ValueId classes = lined_up(node, checked, hot, axis);
  const ValueId values = shaped_input(node, 2, "values", {node.list({2})});
  const ValueId off = node.add("Gather", {values, node.index(0)});
  const ValueId on = node.add("Gather", {values, node.index(1)});
  node.result(node.add("Where", {node.add("Equal", {hot, classes}), on, off}));
}

void lower_reverse_sequence(Lowering& node) {
  const ValueId x = node.input(0);
  const int64_t time_axis = node.integer("time_axis", 0);
  const int64_t batch_axis = node.integer("batch_axis", 1);
  node.require((time_axis == 0 && batch_axis == 1) || (time_axis == 1 && batch_axis == 0),
               "time_axis and batch_axis must be 0 and 1, in either order");
  const ValueId lengths = expect_not_negative(
      node, shaped_input(node, 1, "sequence_lens", {node.size_list(x, batch_axis)}), "sequence_lens");
  node.result(reverse_sequences(node, x, lengths, time_axis, batch_axis));
}

// Each element's mean over itself and its updates, rounded down for integers. The sums are taken in 64 bits.
ValueId scatter_mean(Lowering& node, std::string_view op, Attributes attributes) {
  const DType dtype = node.dtype(node.input(0));
  node.require(node.opset() >= 29 && dtype != DType::kBool,
               "the reduction 'mean' needs opset 29 and numbers");
  attributes.set("reduction", std::string("add"));
  const DType wide = is_float(dtype) ? DType::kF64 : (is_signed_integer(dtype) ? DType::kI64 : DType::kU64);
  const auto ones = [&](int input) {
    return node.add("Expand", {node.scalar(wide, 1), node.shape(node.input(input))});
  };
  ValueId sums = node.add(op, {node.cast(node.input(0), wide), node.input(1), node.cast(node.input(2), wide)},
                          attributes);
  const ValueId counts = node.add(op, {ones(0), node.input(1), ones(2)}, attributes);
  if (!is_float(dtype)) sums = node.add("Sub", {sums, node.add("Mod", {sums, counts})});
  return node.cast(node.add("Div", {sums, counts}), dtype);
}

void lower_scatter(Lowering& node) {
  const std::string_view op = node.op() == "Scatter" ? "ScatterElements" : node.op();
  const Attributes attributes = node.attributes_for(op);
  node.result(node.text("reduction", "") == "mean" ? scatter_mean(node, op, attributes)
                                                   : node.add(op, node.inputs(), attributes));
}

void lower_tensor_scatter(Lowering& node) {
  const ValueId cache = node.input(0);
  const int64_t stated = node.integer("axis", -2);
  const int64_t axis = stated < 0 ? stated + node.rank(cache) : stated;
  node.require(axis > 0 && axis < node.rank(cache), "axis must be one of the cache's axes after the batch");
  // It may be shorter than the cache, but only along the axis.
  const ValueId length = node.add("Min", {node.size_list(node.input(1), axis), node.size_list(cache, axis)});
  const ValueId update =
      shaped_input(node, 1, "the update", {node.shape(cache, 0, axis), length, node.shape(cache, axis + 1)});
  const std::string mode = node.text("mode", "linear");
  node.require(mode == "linear" || mode == "circular", "there is no mode '{}'", mode);
  ValueId target = positions(node, update, axis);
  if (node.has(2)) {
    const ValueId starts = expect_not_negative(node, node.input(2), "write_indices");
    target = node.add("Add", {target, lined_up(node, starts, update, 0)});
    target = expect_shape(node, target, "write_indices", starts, {node.size_list(cache, 0)});
  }
  if (mode == "circular") target = node.add("Mod", {target, node.size(cache, axis)});
  const ValueId indices = node.add("Expand", {target, node.shape(update)});
  node.result(node.add("ScatterElements", {cache, indices, update}, {{"axis", axis}}));
}

}  // namespace

std::vector<LoweringDef> indexing_lowerings() {
  return {
      {"EyeLike", "dtype k", lower_eye_like},
      {"Gather", "axis"},
      {"GatherElements", "axis"},
      {"GatherND", "batch_dims"},
      {"OneHot", "axis", lower_one_hot},
      {"ReverseSequence", "batch_axis time_axis", lower_reverse_sequence},
      {"Scatter", "axis", lower_scatter},
      {"ScatterElements", "axis reduction", lower_scatter},
      {"ScatterND", "reduction", lower_scatter},
      {"TensorScatter", "axis mode", lower_tensor_scatter},
      {"Trilu", "upper", lower_trilu},
  };
}

}  // namespace npurt::onnx
