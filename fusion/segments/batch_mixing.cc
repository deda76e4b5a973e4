#include "fusion/segments/batch_mixing.h"

#include <algorithm>

#include "graph/built_ops.h"
#include "graph/op_def.h"

namespace npurt {

bool mixes_items(const Graph& graph, const PaddedSizes& sizes, int batch, const Node& node, ValueId input) {
  const auto is_batch = [&](const Dim& dim) { return sizes.depends_on(dim, batch); };
  const Dims& dims = graph.dims(input);
  const auto axis = std::ranges::find_if(dims, is_batch) - dims.begin();
  if (axis == std::ssize(dims)) return false;
  // Without the batch a result is of all items, as one scale for a whole tensor is; with two, of pairs.
  if (!std::ranges::all_of(node.outputs, [&](ValueId output) {
        return std::ranges::count_if(graph.dims(output), is_batch) == 1;
      }))
    return true;

  const OpDef& op = *node.op;
  const Dims& result = graph.dims(node.outputs[0]);
  const auto result_axis = std::ranges::find_if(result, is_batch) - result.begin();
  if (const auto* reduced = node.parameters.find<ReducedAxes>())
    return std::ranges::count(reduced->axes, axis) > 0;
  switch (op.kind) {
    case OpKind::kElementwise:
    case OpKind::kTranspose:
    case OpKind::kExpand:
    case OpKind::kCheck:
      return false;
    case OpKind::kReshape:
      return product(std::span(dims).first(axis)) != product(std::span(result).first(result_axis));
    case OpKind::kSlice:
      return node.parameters.as<Slicing>().steps[axis] != 1 || result[axis] != dims[axis];
    case OpKind::kGather:
      return input == node.inputs[0] && node.axis() == axis;
    case OpKind::kConcat:
      return node.axis() == axis;
    default:
      break;
  }
  if (op.name == "Tile") return input == node.inputs[0] && result[axis] != dims[axis];
  // These work along one axis, or on rows.
  if (const auto* along = node.parameters.find<Axis>()) return along->axis == axis || axis != result_axis;
  if (op.factors() > 0 || has_word("Dequantize DynamicQuantize GroupedMatMul Quantize QuantGather "
                                   "QuantGroupedMatMul QuantMatMul Rotary",
                                   op.name))
    return axis != 0 || result_axis != 0;
  if (node.attributes.find("axis") == nullptr) return true;
  return (node.attributes.integer("axis") + std::ssize(dims)) % std::ssize(dims) == axis;
}

}  // namespace npurt
