#include "fusion/rewrites/empty_axes.h"

#include "formats/element.h"
#include "graph/evaluate.h"

namespace npurt::rewrites {
namespace {

// Empty where it divides by zero, as a size written as -1 does.
std::optional<int64_t> size_at(const Dim& dim, std::span<const int64_t> zeros) {
  try {
    return dim.evaluate(zeros);
  } catch (const Error&) {
    return std::nullopt;
  }
}

bool contents_hold(const Graph& graph, const Node& node, std::span<const int64_t> zeros) {
  try {
    std::vector<Tensor> operands;
    for (const ValueId input : node.inputs) {
      if (input == kNoValue) {
        operands.emplace_back();
        continue;
      }
      const Value& value = graph.values[input];
      if (!value.contents) return true;  // The result tells of sizes, not of elements.
      operands.push_back(
          from_ints(value.dtype, evaluate(*value.dims, zeros), evaluate(*value.contents, zeros)));
    }
    return to_ints(evaluate_node(node, operands)[0]) ==
           evaluate(*graph.values[node.outputs[0]].contents, zeros);
  } catch (const Error& error) {
    if (error.code() == ErrorCode::kOutOfMemory) throw;
    return true;  // The model's own arithmetic fails on empty inputs.
  }
}

}  // namespace

void allow_for_empty_axes(Graph& graph, const Node& node, ShapeEnv& env, std::span<const int64_t> zeros) {
  Value& result = graph.values[node.outputs[0]];
  if (result.contents && !node.op->is_control() && !contents_hold(graph, node, zeros)) {
    result.contents.reset();
  }
  if (node.op->kind != OpKind::kSlice || !result.dims || !graph.values[node.inputs[0]].dims) return;
  for (size_t axis = 0; axis < result.dims->size(); ++axis) {
    Dim& size = (*result.dims)[axis];
    const Dim& whole = graph.dims(node.inputs[0])[axis];
    if (size == whole || whole.is_constant()) continue;
    const std::optional<int64_t> part = size_at(size, zeros);
    if (!part || *part < 0 || *part > size_at(whole, zeros).value_or(0)) size = env.new_symbol();
  }
}

}  // namespace npurt::rewrites
