#include "convert/calibration/non_finite_inputs.h"

#include <algorithm>
#include <numeric>

#include "convert/trials/varying_values.h"
#include "graph/builder.h"
#include "graph/infer.h"
#include "graph/op_def.h"

namespace npurt {
namespace {

// The values to check. Not the inputs themselves, since a model may replace its NaNs before a convolution
// sees them.
std::set<ValueId> first_images(const Graph& graph, const std::set<std::string>& finite_inputs) {
  std::vector<bool> is_raw(graph.values.size());
  std::vector<bool> is_convolved(graph.values.size());
  for (const Port& input : graph.inputs)
    is_raw[input.value] = is_float(input.dtype) && !finite_inputs.contains(input.name);
  std::vector<bool> is_unchecked = is_raw;
  std::set<ValueId> images;
  const auto check = [&](ValueId image) {
    images.insert(image);
    is_unchecked[image] = false;
  };
  for (const Node& node : graph.nodes) {
    const bool is_conv = node.op->kind == OpKind::kConv;
    if (is_conv && is_raw[node.inputs[0]]) check(node.inputs[0]);
    const bool is_late = is_conv || reads_marked(node, is_convolved);
    for (const ValueId output : node.outputs) {
      is_convolved[output] = is_late;
      // A skip connection from a value that is checked needs no check of its own.
      is_unchecked[output] = is_raw[output] =
          !is_conv && is_float(graph.dtype(output)) && reads_marked(node, is_late ? is_unchecked : is_raw);
      // Where each block's convolution reads an activation of the trunk, one check of the trunk serves them
      // all.
      if (is_late && is_raw[output] && (node.op->kind == OpKind::kConcat || node.op->name == "Add"))
        check(output);
    }
  }
  return images;
}

// For each value, whether the image's numbers reach it through bytes.
std::vector<bool> behind_bytes(const Graph& graph, ValueId image, const std::set<ValueId>& in_bytes) {
  std::vector<bool> is_reached(graph.values.size());
  std::vector<bool> is_behind(graph.values.size());
  is_reached[image] = true;
  for (const Node& node : graph.nodes) {
    if (!reads_marked(node, is_reached)) continue;
    for (const ValueId output : node.outputs) {
      is_reached[output] = true;
      is_behind[output] = in_bytes.contains(output) || reads_marked(node, is_behind);
    }
  }
  return is_behind;
}

// `result` less a zero that is NaN where the image is not finite.
ValueId tainted(GraphBuilder& builder, ValueId result, ValueId image) {
  const Graph& graph = builder.graph();
  const Dims from = graph.values[image].dims.value_or(Dims());
  const Dims to = graph.values[result].dims.value_or(Dims());
  // Two fixed sizes may be equal by chance.
  const bool shares_batch = !from.empty() && !to.empty() && !from[0].is_constant() && from[0] == to[0];
  std::vector<ValueId> operands{builder.add("Sub", {image, image})};
  if (shares_batch) {
    Shape axes(from.size() - 1);
    std::iota(axes.begin(), axes.end(), 1);
    operands.push_back(builder.integers(axes));
  }
  ValueId zero = builder.add("ReduceSum", operands, {{"keepdims", int64_t{0}}});
  if (shares_batch) {
    Shape sizes(to.size(), 1);
    sizes[0] = -1;
    zero = builder.add("Reshape", {zero, builder.integers(sizes)});
  }
  if (graph.dtype(zero) != graph.dtype(result))
    zero = builder.add("Cast", {zero}, {{"to", static_cast<int64_t>(graph.dtype(result))}});
  return builder.add("Sub", {result, zero});
}

}  // namespace

void propagate_non_finite_inputs(Graph& graph, const std::set<ValueId>& in_bytes,
                                 const std::set<std::string>& finite_inputs) {
  ShapeEnv env(ShapeEnv::Mode::kProve);
  infer_graph(graph, env);
  const Graph before = graph;
  const Uses uses(before);
  // A cache grows in place only while its output is the Concat's.
  const auto is_cache = [&](ValueId value) {
    const Node& node = before.nodes[uses.producer[value]];
    return node.op->kind == OpKind::kConcat &&
           std::ranges::count(before.inputs, node.inputs[0], &Port::value) != 0 && before.outputs.size() > 1;
  };
  GraphBuilder builder(graph, env);
  for (const ValueId image : first_images(before, finite_inputs)) {
    const std::vector<bool> is_behind = behind_bytes(before, image, in_bytes);
    for (size_t i = 0; i < before.outputs.size(); ++i) {
      const Port& output = before.outputs[i];
      if (is_float(output.dtype) && is_behind[output.value] && !is_cache(output.value))
        graph.outputs[i].value = tainted(builder, graph.outputs[i].value, image);
    }
  }
  for (size_t i = 0; i < before.outputs.size(); ++i)
    std::swap(graph.values[graph.outputs[i].value].name, graph.values[before.outputs[i].value].name);
}

}  // namespace npurt
