#include "fusion/layout/byte_means.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <utility>

#include "formats/element.h"
#include "fusion/dvm/registry.h"
#include "fusion/layout/choose_layouts.h"
#include "fusion/planning.h"

namespace npurt {

const OpDef kByteMeanOp{.name = "ReduceMean"};

namespace {

// NaN unless the input is one constant number, or is left out.
double number_at(const Graph& graph, const Node& node, size_t input) {
  if (node.input(input) == kNoValue) return 0;
  const Value& value = graph.values[node.inputs[input]];
  return value.constant && product(*value.dims) == 1 ? to_doubles(to_plain(*value.constant))[0] : NAN;
}

bool averages_pixels(const Graph& graph, const PlannedNode& node) {
  if (node.role != PlannedNode::Role::kVector || node.op->name != kByteMeanOp.name) return false;
  const Dims& image = graph.dims(node.inputs[0]);
  const Shape& axes = node.parameters.as<ReducedAxes>().axes;
  return image.size() >= 3 && image[1].is_constant() && axes.size() == image.size() - 2 &&
         std::ranges::min(axes) == 2;
}

// Whether it appended what stands for `mean`.
bool append_byte_mean(Planning& planning, const PlannedNode& mean, const Node& dequantize) {
  const Graph& graph = planning.graph();
  const double scale = number_at(graph, dequantize, 1);
  const double zero_point = number_at(graph, dequantize, 2);
  // No element overflows, and the zero point's share of the sum is exact.
  if (!(std::abs(scale) < 1e12) || !(std::abs(zero_point) <= 255) || zero_point != std::floor(zero_point))
    return false;
  Node node{&kByteMeanOp,
            mean.name,
            {dequantize.inputs[0]},
            mean.outputs,
            {{"scale", scale}, {"zero_point", zero_point}}};
  const std::optional<KernelTraits> traits = planning.target.kernel_for(graph, node);
  if (!traits) return false;
  Dims kept = graph.dims(node.inputs[0]);
  std::fill(kept.begin() + 2, kept.end(), 1);
  if (kept != graph.dims(mean.outputs[0]))
    node.outputs[0] =
        planning.add_value({.name = graph.values[mean.outputs[0]].name, .dtype = DType::kF32, .dims = kept});
  const ValueId result = node.outputs[0];
  planning.nodes.push_back({std::move(node), PlannedNode::Role::kTuned, *traits});
  if (result != mean.outputs[0]) planning.reshape(mean.name, result, {}, mean.outputs[0]);
  return true;
}

}  // namespace

void find_byte_means(Planning& planning) {
  const Graph& graph = planning.graph();
  if (!planning.options.fusion || planning.target.has_own_memory() ||
      std::ranges::count(planning.nodes, &dvm::kDequantizeOp, &Node::op) == 0)
    return;
  std::vector<int> readers(graph.values.size());
  for (const Port& port : graph.outputs) ++readers[port.value];
  for (const Node& node : planning.nodes) {
    for (const ValueId input : node.inputs) {
      if (input != kNoValue) ++readers[input];
    }
  }
  std::vector<bool> is_image(graph.values.size());
  std::map<ValueId, size_t> dequantized;  // Images with one reader, and the places of their nodes.
  for (PlannedNode& node : std::exchange(planning.nodes, {})) {
    const ValueId output = node.outputs[0];
    is_image[output] = gives_image(graph, node, is_image);
    if (node.op == &dvm::kDequantizeOp && is_image[output] && readers[output] == 1)
      dequantized[output] = planning.nodes.size();
    const auto source = averages_pixels(graph, node) ? dequantized.find(node.inputs[0]) : dequantized.end();
    if (source != dequantized.end() &&
        append_byte_mean(planning, node, Node(planning.nodes[source->second]))) {
      planning.nodes[source->second].op = nullptr;
    } else {
      planning.nodes.push_back(std::move(node));
    }
  }
  std::erase_if(planning.nodes, [](const Node& node) { return node.op == nullptr; });
}

}  // namespace npurt
