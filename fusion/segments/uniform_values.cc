#include "fusion/segments/uniform_values.h"

#include <algorithm>

#include "graph/built_ops.h"
#include "graph/op_def.h"
#include "graph/ops/tensor/scalar_maths.h"

namespace npurt {

std::optional<Dim> UniformValues::element(const Graph& graph, ValueId value) const {
  if (const auto found = elements_.find(value); found != elements_.end()) return found->second;
  const std::optional<Dims>& contents = graph.values[value].contents;
  if (!contents || contents->empty() ||
      std::ranges::count(*contents, contents->front()) != std::ssize(*contents))
    return std::nullopt;
  return contents->front();
}

std::optional<Dim> UniformValues::result(const Graph& graph, const Node& node, ShapeEnv& env) const {
  const OpDef& op = *node.op;
  const Dims& dims = graph.dims(node.inputs[0]);
  std::optional<Dim> first = element(graph, node.inputs[0]);
  if (!first || product(dims) == 0) return std::nullopt;
  if (op.is_view() || has_word("ReduceMax ReduceMin", op.name)) return first;
  if (is_cast(node)) return graph.dtype(node.outputs[0]) != DType::kBool ? first : std::nullopt;
  if (op.name == "ReduceSum") {
    for (const int64_t axis : node.parameters.as<ReducedAxes>().axes) first = *first * dims[axis];
    return first;
  }
  const auto maths = std::ranges::find(scalar_ops(), op.name, &ScalarOp::name);
  const std::optional<Dim> last =
      maths != scalar_ops().end() ? element(graph, node.inputs.back()) : std::nullopt;
  if (!last) return std::nullopt;
  try {
    return apply_to_contents(*maths, env, graph.dtype(node.inputs[0]), *first, *last);
  } catch (const Undecided&) {
    return std::nullopt;
  }
}

std::optional<Dim> UniformValues::follow(const Graph& graph, const Node& node, ShapeEnv& env) {
  const DType dtype = graph.dtype(node.outputs[0]);
  if ((dtype != DType::kI64 && dtype != DType::kI32 && dtype != DType::kBool) ||
      std::ranges::none_of(node.inputs, [&](ValueId input) { return elements_.contains(input); }))
    return std::nullopt;
  std::optional<Dim> found = result(graph, node, env);
  if (found) elements_.emplace(node.outputs[0], *found);
  return found;
}

}  // namespace npurt
