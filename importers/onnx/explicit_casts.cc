#include "importers/onnx/explicit_casts.h"

#include <algorithm>
#include <utility>

#include "graph/built_ops.h"
#include "graph/half_precision.h"
#include "graph/op_def.h"
#include "importers/onnx/composer.h"

namespace npurt::onnx {
namespace {

bool is_explicit_cast(const Node& node) { return node.op->name == "Cast" && !is_nominal_cast(node); }

// What reads a value's elements, directly or after they have been moved.
struct Readers {
  bool arithmetic = false;
  bool explicit_cast = false;
  bool beyond_attention = false;  // Arithmetic that does not belong to the end of an attention.
};

std::vector<Readers> find_readers(const Graph& graph) {
  std::vector<Readers> readers(graph.values.size());
  for (auto node = graph.nodes.rbegin(); node != graph.nodes.rend(); ++node) {
    if (node->op->name == "Shape" || reads_stored_bits(*node)) continue;
    const bool casts = is_explicit_cast(*node);
    const Readers& later = readers[node->outputs[0]];
    const bool is_beyond = casts ? later.beyond_attention : !has_word("IsNaN MatMul Where", node->op->name);
    const Readers own = moves_elements(*node) ? later : Readers{!casts, casts, is_beyond};
    for (const ValueId input : node->inputs) {
      if (input == kNoValue) continue;
      readers[input].arithmetic |= own.arithmetic;
      readers[input].explicit_cast |= own.explicit_cast;
      readers[input].beyond_attention |= own.beyond_attention;
    }
  }
  return readers;
}

// Weights are cast once and for all. An attention's probabilities are in range, and it is to be recognised.
std::vector<bool> find_unbounded_values(const Graph& graph, const std::vector<Readers>& readers) {
  std::vector<bool> varies(graph.values.size());
  for (const Port& port : graph.inputs) varies[port.value] = true;
  for (const Node& node : graph.nodes) {
    const bool reads_varying =
        std::ranges::any_of(node.inputs, [&](ValueId input) { return input != kNoValue && varies[input]; });
    for (const ValueId output : node.outputs) varies[output] = reads_varying;
  }
  for (const Node& node : graph.nodes) {
    if (node.op->name == "Softmax" && !readers[node.outputs[0]].beyond_attention)
      varies[node.outputs[0]] = false;
  }
  return varies;
}

// Takes the rounded number only where it is as near as a rounding within the range leaves it.
void add_range_keeping_cast(Graph& graph, ShapeEnv& env, const Node& cast) {
  GraphBuilder builder(graph, env);
  builder.set_origin(cast.name);
  Composer c(builder);
  const ValueId exact = c.cast(cast.inputs[0], DType::kF32);
  const ValueId rounded = c.round_to(exact, DType::kF16);
  const ValueId error = c.add("Abs", {c.add("Sub", {rounded, exact})});
  const ValueId is_near = c.add("LessOrEqual", {error, c.with_scalar("Mul", c.add("Abs", {exact}), 0x1p-11)});
  const ValueId kept = c.add("Where", {is_near, rounded, exact});
  graph.nodes.push_back({cast.op, cast.name, {kept}, cast.outputs, nominal_cast(DType::kF16)});
}

}  // namespace

void settle_explicit_casts(Graph& graph, ShapeEnv& env) {
  const auto narrows = [&](const Node& node) {
    return is_explicit_cast(node) && graph.dtype(node.outputs[0]) == DType::kF16 &&
           dtype_bits(graph.dtype(node.inputs[0])) > 16;
  };
  if (std::ranges::none_of(graph.nodes, narrows)) return;
  const std::vector<Readers> readers = find_readers(graph);
  const std::vector<bool> is_unbounded = find_unbounded_values(graph, readers);
  for (Node& node : std::exchange(graph.nodes, {})) {
    const Readers& own = readers[node.outputs[0]];
    if (narrows(node) && is_unbounded[node.inputs[0]] && own.arithmetic && !own.explicit_cast) {
      add_range_keeping_cast(graph, env, node);
    } else {
      graph.nodes.push_back(std::move(node));
    }
  }
}

}  // namespace npurt::onnx
