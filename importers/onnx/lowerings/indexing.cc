// Gathers, scatters, and the ops that are composed from their elements' positions.
#include "importers/onnx/lowering.h"

namespace npurt::onnx {
namespace {

// Turns a vector into a tensor that broadcasts along an axis with `trailing` axes after it.
ValueId along_axis(Lowering& node, ValueId vector, int64_t trailing) {
  node.require(trailing >= 0 && trailing < kMaxContents, "the axis is out of range");
  std::vector<int64_t> axes;
  for (int64_t axis = 1; axis <= trailing; ++axis) axes.push_back(axis);
  return node.unsqueeze(vector, axes);
}

int64_t axes_after(Lowering& node, ValueId x, int64_t axis) {
  return axis < 0 ? -1 - axis : node.rank(x) - 1 - axis;
}

ValueId positions(Lowering& node, ValueId x, int64_t axis) {
  return along_axis(node, node.iota(node.size(x, axis)), axes_after(node, x, axis));
}

// Column minus row, for the matrices in the last two axes.
ValueId diagonals(Lowering& node, ValueId x) {
  return node.add("Sub", {positions(node, x, -1), positions(node, x, -2)});
}

void lower_trilu(Lowering& node) {
  const ValueId x = node.input(0);
  const ValueId k = node.has(1) ? node.input(1) : node.index(0);
  const ValueId kept =
      node.add(node.flag("upper", true) ? "GreaterOrEqual" : "LessOrEqual", {diagonals(node, x), k});
  node.result(node.add("Where", {kept, x, node.scalar_like(x, 0)}));
}

void lower_eye_like(Lowering& node) {
  const ValueId x = node.input(0);
  const ValueId ones = node.add("Equal", {diagonals(node, x), node.index(node.integer("k", 0))});
  node.result(node.cast(ones, node.type("dtype", node.dtype(x))));
}

void lower_one_hot(Lowering& node) {
  const int64_t axis = node.integer("axis", -1);
  const ValueId depth = node.reshape_to(node.cast(node.input(1), DType::kI64), {});
  ValueId hot = node.unsqueeze(node.cast(node.input(0), DType::kI64), {axis});
  // Before opset 11, a negative index is out of range and lights nothing.
  if (node.opset() >= 11) {
    hot = node.add("Where", {node.with_scalar("Less", hot, 0), node.add("Add", {hot, depth}), hot});
  }
  const ValueId classes = along_axis(node, node.iota(depth), axes_after(node, hot, axis));
  const ValueId off = node.add("Gather", {node.input(2), node.index(0)});
  const ValueId on = node.add("Gather", {node.input(2), node.index(1)});
  node.result(node.add("Where", {node.add("Equal", {hot, classes}), on, off}));
}

void lower_reverse_sequence(Lowering& node) {
  const ValueId x = node.input(0);
  const int64_t time_axis = node.integer("time_axis", 0);
  const int64_t batch_axis = node.integer("batch_axis", 1);
  node.require((time_axis == 0 && batch_axis == 1) || (time_axis == 1 && batch_axis == 0),
               "time_axis and batch_axis must be 0 and 1, in either order");
  const ValueId time = positions(node, x, time_axis);
  const ValueId last =
      along_axis(node, node.with_scalar("Sub", node.input(1), 1), axes_after(node, x, batch_axis));
  const ValueId source =
      node.add("Where", {node.add("LessOrEqual", {time, last}), node.add("Sub", {last, time}), time});
  node.result(
      node.add("GatherElements", {x, node.add("Expand", {source, node.shape(x)})}, {{"axis", time_axis}}));
}

void lower_scatter(Lowering& node) {
  node.result(node.add("ScatterElements", node.inputs(), node.attributes_for("ScatterElements")));
}

void lower_tensor_scatter(Lowering& node) {
  const ValueId cache = node.input(0);
  const ValueId update = node.input(1);
  const int64_t axis = node.integer("axis", -2);
  const std::string mode = node.text("mode", "linear");
  node.require(mode == "linear" || mode == "circular", "there is no mode '{}'", mode);
  ValueId target = positions(node, update, axis);
  if (node.has(2))
    target = node.add("Add", {target, along_axis(node, node.input(2), axes_after(node, update, 0))});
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
      {"ScatterElements", "axis reduction"},
      {"ScatterND", "reduction"},
      {"TensorScatter", "axis mode", lower_tensor_scatter},
      {"Trilu", "upper", lower_trilu},
  };
}

}  // namespace npurt::onnx
