#include "fusion/grouping/transposed_pixels.h"

#include <algorithm>

#include "graph/op_def.h"
#include "graph/ops/nn/window.h"

namespace npurt {
namespace {

// With more, writing their blocks costs less than arranging plain pixels does.
constexpr int64_t kMostPlainChannels = 3;

bool tiles_few_channels(const Graph& graph, const Node& node) {
  if (node.op->kind != OpKind::kConvTranspose || graph.dtype(node.outputs[0]) != DType::kF32 ||
      node.attributes.integer("group") != 1)
    return false;
  const std::optional<Shape> weights = constant_shape(graph.dims(node.inputs[1]));
  if (!weights || weights->size() != 4 || (*weights)[1] > kMostPlainChannels) return false;
  const Dims& image = graph.dims(node.inputs[0]);
  const Dims& result = graph.dims(node.outputs[0]);
  const auto& window = node.parameters.as<WindowDims>();
  return window.strides == window.kernel && window.dilations == Dims{1, 1} &&
         window.pads_begin == Dims{0, 0} && result[2] == image[2] * window.kernel[0] &&
         result[3] == image[3] * window.kernel[1];
}

}  // namespace

bool decompose_into_pixels(Planning& planning, const Node& node, FunctionRef<void(Node)> place) {
  const Graph& graph = planning.graph();
  if (planning.target.has_own_memory() || !tiles_few_channels(graph, node)) return false;
  const OpDef* conv = find_op("Conv");
  if (conv == nullptr) return false;  // In a trimmed build.
  const Dims image = graph.dims(node.inputs[0]);
  const Dims weights = graph.dims(node.inputs[1]);
  const Dim filters = weights[1] * weights[2] * weights[3];

  const ValueId turned = planning.transpose(node.name, node.inputs[1], {1, 2, 3, 0});
  std::vector<ValueId> inputs{node.inputs[0],
                              planning.reshape(node.name, turned, {filters, weights[0], 1, 1})};
  if (node.input(2) != kNoValue) {
    const ValueId column = planning.reshape(node.name, node.inputs[2], {weights[1], 1});
    const ValueId repeated = planning.append(
        node.name,
        {find_op("Expand"), PlannedNode::Role::kView, {column}, {weights[1], weights[2] * weights[3]}});
    inputs.push_back(planning.reshape(node.name, repeated, {filters}));
  }
  const ValueId taps = planning.add_value(
      {.name = graph.values[node.outputs[0]].name, .dims = Dims{image[0], filters, image[2], image[3]}});
  place({conv,
         node.name,
         std::move(inputs),
         {taps},
         conv->defaults,
         Parameters(WindowDims{{1, 1}, {1, 1}, {1, 1}, {0, 0}, {0, 0}})});
  const ValueId split =
      planning.reshape(node.name, taps, {image[0], weights[1], weights[2], weights[3], image[2], image[3]});
  planning.reshape(node.name, planning.transpose(node.name, split, {0, 1, 4, 2, 5, 3}), {}, node.outputs[0]);
  return true;
}

}  // namespace npurt
