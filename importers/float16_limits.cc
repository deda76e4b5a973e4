#include "importers/float16_limits.h"

#include <algorithm>
#include <limits>
#include <utility>

#include "graph/compose/composer.h"
#include "graph/half_precision.h"
#include "graph/op_def.h"

namespace npurt {
namespace {

// What reads a value's elements, directly or after they have been moved.
struct Readers {
  bool any = false;
  bool arithmetic = false;
  bool explicit_cast = false;
  bool storage = false;  // A port or an explicit cast, which may also lie behind a Min or a Max.
};

Readers as_reader(const Node& node, const Readers& later) {
  if (node.op->role(0) == InputRole::kSizes) return {.any = true};
  if (node.op->element_use == ElementUse::kStored) return {.any = true, .storage = true};
  if (moves_elements(node)) return later;
  if (node.op->name == "Cast" && !is_nominal_cast(node))
    return {.any = true, .explicit_cast = true, .storage = true};
  const bool clamps = node.op->name == "Max" || node.op->name == "Min";
  return {.any = true, .arithmetic = true, .storage = clamps && later.storage};
}

std::vector<Readers> find_readers(const Graph& graph) {
  std::vector<Readers> readers(graph.values.size());
  for (const Port& port : graph.outputs) readers[port.value] = {.any = true, .storage = true};
  for (auto node = graph.nodes.rbegin(); node != graph.nodes.rend(); ++node) {
    if (std::ranges::none_of(node->outputs, [&](ValueId id) { return readers[id].any; })) continue;
    const Readers own = as_reader(*node, readers[node->outputs[0]]);
    for (const ValueId input : node->inputs) {
      if (input == kNoValue) continue;
      readers[input].any = true;
      readers[input].arithmetic |= own.arithmetic;
      readers[input].explicit_cast |= own.explicit_cast;
      readers[input].storage |= own.storage;
    }
  }
  return readers;
}

// ONNX Runtime folds the other values into constants, and so rounds them, before it drops any Cast.
std::vector<bool> find_varying_values(const Graph& graph, const Float16Limits& limits) {
  std::vector<bool> varies(graph.values.size());
  for (const Port& port : graph.inputs) varies[port.value] = true;
  for (const auto& [value, limit] : limits) varies[value] = limit == Float16Limit::kCastLike;
  for (const Node& node : graph.nodes) {
    const bool is_folded =
        !node.op->is_impure() && !node.op->is_control() &&
        std::ranges::none_of(node.inputs, [&](ValueId input) { return input != kNoValue && varies[input]; });
    for (const ValueId output : node.outputs) varies[output] = varies[output] || !is_folded;
  }
  return varies;
}

void add_bound_for_infinity(Graph& graph, ShapeEnv& env, const Node& bound) {
  constexpr double kInfinity = std::numeric_limits<double>::infinity();
  GraphBuilder builder(graph, env);
  builder.set_origin(bound.name);
  const ValueId x = bound.inputs[0];
  const ValueId is_infinite =
      compose::Composer(builder).with_scalar("Equal", x, bound.op->name == "Min" ? kInfinity : -kInfinity);
  builder.add("Where", {is_infinite, bound.inputs[1], x});
  graph.nodes.back().outputs = bound.outputs;
}

}  // namespace

void lift_float16_limits(Graph& graph, ShapeEnv& env, const Float16Limits& limits) {
  if (limits.empty()) return;
  const std::vector<Readers> readers = find_readers(graph);
  const std::vector<bool> varies = find_varying_values(graph, limits);
  for (Node& node : std::exchange(graph.nodes, {})) {
    const auto limit = node.outputs.empty() ? limits.end() : limits.find(node.outputs[0]);
    if (limit != limits.end() && readers[limit->first].arithmetic) {
      const auto [result, kind] = *limit;
      if (kind != Float16Limit::kDefaultBound) {
        if (varies[result] && !readers[result].explicit_cast) node.attributes = nominal_cast(DType::kF16);
      } else if (!readers[result].storage) {
        add_bound_for_infinity(graph, env, node);
        continue;
      }
    }
    graph.nodes.push_back(std::move(node));
  }
}

}  // namespace npurt
