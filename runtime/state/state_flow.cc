#include "runtime/state/state_flow.h"

#include <algorithm>

#include "graph/infer.h"
#include "graph/op_def.h"
#include "graph/subgraphs.h"

namespace npurt {
namespace {

// The open axis of a state that an axis of some value is, or is a part of.
struct Origin {
  int state = -1;
  int axis = 0;
  bool is_whole = true;  // It certainly has the same size.
};
// For each axis of a value; empty where none has one.
using Origins = std::vector<Origin>;

// A state's input and output within one graph.
struct Tied {
  size_t state;
  ValueId input;
  ValueId output;
};

class Tracer {
 public:
  explicit Tracer(const Graph& graph, size_t states) : flows_(states), empty_axes_(states) {
    std::vector<Origins> origins(graph.values.size());
    std::vector<Tied> ties;
    for (size_t state = 0; state < states; ++state) {
      const ValueId input = graph.inputs[state].value;
      for (const Dim& size : graph.dims(input)) {
        const auto axis = static_cast<int>(origins[input].size());
        origins[input].push_back({size.is_constant() ? -1 : static_cast<int>(state), axis});
      }
      flows_[state].is_joined.resize(origins[input].size());
      ties.push_back({state, input, graph.outputs[state].value});
    }
    trace(graph, origins, ties);
    for (const Tied& tie : ties) {
      const Origins& result = origins[tie.output];
      for (int axis = 0; axis < std::ssize(origins[tie.input]); ++axis) {
        flows_[tie.state].keeps_size.push_back(axis < std::ssize(result) && result[axis].state == tie.state &&
                                               result[axis].axis == axis && result[axis].is_whole);
      }
    }
  }

  std::vector<StateFlow> finish() && {
    // A window that is emptied along its own axis is really meant to be empty.
    for (size_t state = 0; state < flows_.size(); ++state) {
      const std::vector<bool>& is_joined = flows_[state].is_joined;
      flows_[state].has_placeholder = std::ranges::any_of(
          empty_axes_[state], [&](size_t axis) { return axis >= is_joined.size() || !is_joined[axis]; });
    }
    return std::move(flows_);
  }

 private:
  void trace(const Graph& graph, std::vector<Origins>& origins, const std::vector<Tied>& ties) {
    const Uses uses(graph);
    for (const Tied& tie : ties) {
      const std::optional<Dims>& result = graph.values[tie.output].dims;
      if (!result || uses.consumers[tie.input].empty()) continue;
      const auto empty = std::ranges::find(*result, Dim(0));
      if (empty != result->end()) empty_axes_[tie.state].push_back(empty - result->begin());
    }
    for (const Node& node : graph.nodes) {
      if (node.op->kind == OpKind::kIf) {
        for (const auto& [name, branch] : subgraphs_of(node)) trace_branch(node, *branch, origins, ties);
        continue;
      }
      if (node.op->kind == OpKind::kConcat) note_join(graph, node, origins);
      for (const ValueId output : node.outputs) origins[output] = inherit(graph, node, output, origins);
    }
  }

  void trace_branch(const Node& node, Graph branch, std::vector<Origins>& outer,
                    const std::vector<Tied>& outer_ties) {
    ShapeEnv env(ShapeEnv::Mode::kProve);
    infer_graph(branch, env);
    std::vector<Origins> origins(branch.values.size());
    for (size_t i = 0; i < branch.inputs.size(); ++i)
      origins[branch.inputs[i].value] = outer[node.inputs[i + 1]];
    std::vector<Tied> ties;
    for (const Tied& tie : outer_ties) {
      const auto input =
          std::find(node.inputs.begin() + 1, node.inputs.end(), tie.input) - node.inputs.begin();
      const auto output = std::ranges::find(node.outputs, tie.output) - node.outputs.begin();
      if (input < std::ssize(node.inputs) && output < std::ssize(node.outputs))
        ties.push_back({tie.state, branch.inputs[input - 1].value, branch.outputs[output].value});
    }
    trace(branch, origins, ties);
    for (size_t i = 0; i < node.outputs.size(); ++i) {
      if (outer[node.outputs[i]].empty()) outer[node.outputs[i]] = parts_of(origins[branch.outputs[i].value]);
    }
  }

  // Stacking states on one another, or padding one with a constant, adds no entries.
  void note_join(const Graph& graph, const Node& node, const std::vector<Origins>& origins) {
    const auto origin_of = [&](ValueId part) {
      int64_t axis = node.attributes.integer("axis");
      if (axis < 0) axis += std::ssize(origins[part]);
      return axis >= 0 && axis < std::ssize(origins[part]) ? origins[part][axis] : Origin{};
    };
    const auto is_new = [&](ValueId part) {
      return origin_of(part).state < 0 && !graph.values[part].constant;
    };
    if (std::ranges::none_of(node.inputs, is_new)) return;
    for (const ValueId part : node.inputs) {
      if (const Origin origin = origin_of(part); origin.state >= 0)
        flows_[origin.state].is_joined[origin.axis] = true;
    }
  }

  static Origins parts_of(Origins origins) {
    for (Origin& origin : origins) origin.is_whole = false;
    return origins;
  }

  // An axis keeps its origin where it keeps its size, is broadcast with another, is merged with another, or
  // where an op takes a part of it.
  static Origins inherit(const Graph& graph, const Node& node, ValueId output,
                         const std::vector<Origins>& origins) {
    const std::optional<Dims>& sizes = graph.values[output].dims;
    if (!sizes) return {};
    Origins result;
    for (const ValueId input : node.inputs) {
      if (input == kNoValue || origins[input].empty()) continue;
      const std::optional<Dims>& from = graph.values[input].dims;
      if (!from || from->size() != origins[input].size()) continue;
      const bool selects = node.op->kind == OpKind::kSlice || node.op->kind == OpKind::kGather;
      if (selects && input == node.inputs[0] && from->size() == sizes->size())
        return parts_of(origins[input]);
      for (size_t axis = 0; axis < from->size(); ++axis) {
        Origin origin = origins[input][axis];
        const Dim& size = (*from)[axis];
        if (origin.state < 0 || size.is_constant()) continue;
        auto place = std::ranges::find(*sizes, size);
        if (node.op->kind == OpKind::kElementwise) {
          place = sizes->end() - static_cast<int64_t>(from->size() - axis);
        } else if (place == sizes->end() && node.op->kind == OpKind::kReshape) {
          place = std::ranges::find_if(
              *sizes, [&](const Dim& merged) { return exact_div(merged, size).has_value(); });
          origin.is_whole = false;
        }
        if (place == sizes->end()) continue;
        result.resize(sizes->size());
        result[place - sizes->begin()] = origin;
      }
    }
    return result;
  }

  std::vector<StateFlow> flows_;
  std::vector<std::vector<size_t>> empty_axes_;  // For each state, of the outputs that may be placeholders.
};

}  // namespace

std::vector<StateFlow> trace_states(const Graph& graph, size_t states) {
  return Tracer(graph, states).finish();
}

}  // namespace npurt
