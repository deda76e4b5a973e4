#include "fusion/segments/empty_parts.h"

#include <string>
#include <vector>

#include "base/error.h"
#include "graph/infer.h"
#include "graph/op_def.h"

namespace npurt {

void EmptyParts::drop_misfits(const Graph& segment, Node& concat, const Node& original, ShapeEnv& env) {
  const Dims& result = segment.dims(concat.outputs[0]);
  const Shape whole = evaluate(result, env.hints());
  const size_t dropped = std::erase_if(concat.inputs, [&](ValueId input) {
    Shape sizes = evaluate(segment.dims(input), env.hints());
    if (sizes.size() == whole.size()) sizes[concat.axis()] = whole[concat.axis()];
    return sizes != whole;
  });
  if (dropped == 0) return;
  if (proved_.empty()) prove_sizes(whole_);
  const std::optional<Dims>& proved = proved_.at(&original);
  if (!proved) return;
  const auto refuse = [&](const std::string& what) {
    fail(ErrorCode::kInvalidArgument,
         "{}: the result is {}, but an empty input fixes its {}; give the other inputs the same, or leave it "
         "open in the model",
         node_label(concat), shape_text(whole), what);
  };
  if (proved->size() != result.size()) refuse(fmt::format("rank at {}", proved->size()));
  for (int axis = 0; axis < std::ssize(result); ++axis) {
    const Dim& size = (*proved)[axis];
    if (axis != concat.axis() && size.is_constant() && !env.equal(result[axis], size))
      refuse(fmt::format("size on axis {} at {}", axis, size.constant()));
  }
}

void EmptyParts::prove_sizes(const Graph& graph) {
  Graph inferred = graph;
  ShapeEnv env(ShapeEnv::Mode::kProve);
  infer_graph(inferred, env);
  for (const Node& node : graph.nodes) {
    if (node.op->kind == OpKind::kConcat) proved_[&node] = inferred.values[node.outputs[0]].dims;
    if (node.op->kind != OpKind::kIf) continue;
    for (const char* name : {"then_branch", "else_branch"}) prove_sizes(node.attributes.graph(name));
  }
}

}  // namespace npurt
