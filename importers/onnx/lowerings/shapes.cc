// Constants, and the ops that read, change or rearrange a tensor's axes.
#include "formats/element.h"
#include "graph/compose/rearrange.h"
#include "importers/onnx/lowering.h"
#include "importers/onnx/lowerings/expectations.h"

namespace npurt::onnx {
namespace {

Tensor constant_value(const Lowering& node) {
  if (node.has_attribute("value_int")) return from_ints(DType::kI64, {}, {node.integer("value_int")});
  if (node.has_attribute("value_float")) return from_doubles(DType::kF32, {}, {node.real("value_float")});
  if (node.has_attribute("value_ints")) {
    const std::vector<int64_t> numbers = node.integers("value_ints");
    return from_ints(DType::kI64, {std::ssize(numbers)}, numbers);
  }
  if (node.has_attribute("value_floats")) {
    const std::vector<double> numbers = node.reals("value_floats");
    return from_doubles(DType::kF32, {std::ssize(numbers)}, numbers);
  }
  return node.tensor(node.has_attribute("sparse_value") ? "sparse_value" : "value");
}

void lower_constant(Lowering& node) { node.result(node.constant(constant_value(node))); }

void lower_constant_of_shape(Lowering& node) {
  Tensor value = node.has_attribute("value") ? node.tensor("value") : Tensor::allocate(DType::kF32, {});
  node.require(value.count() == 1, "the value must have one element");
  value.shape.clear();
  node.result(node.add("Expand", {node.constant(value), node.input(0)}));
}

void lower_size(Lowering& node) {
  node.result(node.reduce("ReduceProd", node.shape(node.input(0)), {}, false));
}

// The core op computes each element in float64, which meets any stash_type.
void lower_range(Lowering& node) { node.result(node.add("Range", node.inputs())); }

// A list that older opsets hold in an attribute, and newer ones in an input.
ValueId list_operand(Lowering& node, std::string_view attribute, int input) {
  const std::vector<int64_t> numbers = node.integers(attribute);
  return numbers.empty() ? node.optional_input(input) : node.list(numbers);
}

void lower_with_axes(Lowering& node) {
  node.result(node.add(node.op(), {node.input(0), list_operand(node, "axes", 1)}));
}

void lower_slice(Lowering& node) {
  node.result(
      node.add("Slice", {node.input(0), list_operand(node, "starts", 1), list_operand(node, "ends", 2),
                         list_operand(node, "axes", 3), node.optional_input(4)}));
}

void lower_pad(Lowering& node) {
  const ValueId x = node.input(0);
  const ValueId value =
      node.has_attribute("value") ? node.scalar_like(x, node.real("value")) : node.optional_input(2);
  node.result(node.add("Pad", {x, list_operand(node, "pads", 1), value, node.optional_input(3)},
                       node.attributes_for("Pad")));
}

void lower_concat(Lowering& node) { node.result(node.concat(node.inputs(), node.integer("axis"))); }

// Negative pads crop, and Div's truncation puts the odd element at the end either way.
void lower_center_crop_pad(Lowering& node) {
  const ValueId x = node.input(0);
  const ValueId axes = node.has_attribute("axes") ? node.list(node.integers("axes")) : kNoValue;
  const ValueId sizes = axes == kNoValue ? node.shape(x) : node.add("Gather", {node.shape(x), axes});
  const ValueId growth = node.add(
      "Sub", {node.cast(shaped_input(node, 1, "the target", {node.shape(sizes)}), DType::kI64), sizes});
  const ValueId before = node.with_scalar("Div", growth, 2);
  node.result(node.add("Pad", {x, node.concat({before, node.add("Sub", {growth, before})}), kNoValue, axes}));
}

bool has_depth_first(const Lowering& node) {
  const std::string mode = node.text("mode", "DCR");
  node.require(mode == "DCR" || mode == "CRD", "there is no mode '{}'", mode);
  return mode == "DCR";
}

void lower_depth_to_space(Lowering& node) {
  node.result(depth_to_space(node, node.input(0), node.integer("blocksize"), has_depth_first(node)));
}

void lower_space_to_depth(Lowering& node) {
  node.result(space_to_depth(node, node.input(0), node.integer("blocksize"), has_depth_first(node)));
}

}  // namespace

std::vector<LoweringDef> shape_lowerings() {
  return {
      {"CenterCropPad", "axes", lower_center_crop_pad},
      {"Concat", "axis", lower_concat,
       "A size that the model fixes for an operand of open length holds even while that is empty."},
      {"Constant", "value value_float value_floats value_int value_ints sparse_value", lower_constant,
       "No strings."},
      {"ConstantOfShape", "value", lower_constant_of_shape},
      {"DepthToSpace", "blocksize mode", lower_depth_to_space},
      {"Expand"},
      {"Flatten", "axis"},
      {"Pad", "mode pads value", lower_pad},
      {"Range", "stash_type", lower_range},
      {"Reshape", "allowzero"},
      {"Shape", "start end"},
      {"Size", "", lower_size},
      {"Slice", "axes starts ends", lower_slice},
      {"SpaceToDepth", "blocksize mode", lower_space_to_depth},
      {"Squeeze", "axes", lower_with_axes},
      {"Tile"},
      {"Transpose", "perm"},
      {"Unsqueeze", "axes", lower_with_axes},
  };
}

}  // namespace npurt::onnx
