#include "convert/trials/decisions.h"

#include <algorithm>
#include <utility>

#include "convert/trials/varying_values.h"
#include "graph/infer.h"
#include "graph/op_def.h"

namespace npurt {
namespace {

bool gathers(const Node& node) {
  return node.op->kind == OpKind::kGather || node.op->name == "GatherElements" || node.op->name == "GatherND";
}

// What the layers' rounding does to each value.
struct Effects {
  std::vector<bool> is_changed;
  std::vector<bool> is_shifted;  // By a little, as opposed to only through a decision.
  std::vector<bool> is_resized;
  // Its size may be fixed, but a decision fills its rows, as those of a detector's best boxes.
  std::vector<bool> is_picked;

  explicit Effects(Graph& graph)
      : is_changed(graph.values.size()),
        is_shifted(is_changed),
        is_resized(is_changed),
        is_picked(is_changed) {
    ShapeEnv env(ShapeEnv::Mode::kProve);
    std::vector<Node> nodes = std::exchange(graph.nodes, {});
    infer_graph(graph, env);
    graph.nodes = std::move(nodes);
    Dims fixed_sizes;
    const auto is_fixed = [&](const Dim& size) {
      return size.is_constant() || std::ranges::find(fixed_sizes, size) != fixed_sizes.end();
    };
    const auto note_sizes = [&](ValueId value) {
      for (const Dim& size : graph.values[value].dims.value_or(Dims())) {
        if (!is_fixed(size)) fixed_sizes.push_back(size);
      }
    };
    for (const Port& input : graph.inputs) note_sizes(input.value);
    for (Node& node : graph.nodes) {
      const ValueId needed = infer_node(graph, node, env).needed;
      const bool is_layer = node.op->reads_whole_weights() || node.op->is_control();
      const bool reads_resized = reads_marked(node, is_resized);
      const bool may_resize = reads_resized || (needed != kNoValue && is_changed[needed]);
      const bool picks = !is_layer && gives_picked(node);
      for (const ValueId output : node.outputs) {
        is_picked[output] = picks;
        const std::optional<Dims>& dims = graph.values[output].dims;
        is_changed[output] = is_layer || reads_marked(node, is_changed);
        is_shifted[output] =
            !is_discrete(graph.dtype(output)) && (is_layer || reads_marked(node, is_shifted));
        // A mixture of experts scatters its selections back into a tensor of fixed size.
        is_resized[output] = may_resize && !(dims && std::ranges::all_of(*dims, is_fixed));
        if (!is_resized[output]) note_sizes(output);
      }
    }
  }

  // Arithmetic with a layer's own result ends it. That is how a mixture weighs its experts.
  bool gives_picked(const Node& node) const {
    if (gathers(node) && is_changed[node.inputs[1]]) return true;
    const auto is_in_place = [&](ValueId input) {
      return input != kNoValue && is_shifted[input] && !is_picked[input];
    };
    return reads_marked(node, is_picked) &&
           (moves_elements(node) || std::ranges::none_of(node.inputs, is_in_place));
  }
};

}  // namespace

std::vector<size_t> expose_decision_inputs(Graph& graph) {
  const Effects effects(graph);
  const Uses uses(graph);
  const auto is_comparable = [&](ValueId value) {
    return is_float(graph.dtype(value)) && effects.is_shifted[value] && !effects.is_resized[value] &&
           !effects.is_picked[value];
  };
  std::vector<size_t> decided;
  for (size_t output = 0, count = graph.outputs.size(); output < count; ++output) {
    if (is_comparable(graph.outputs[output].value)) continue;
    std::vector<bool> seen(graph.values.size());
    for (std::vector<ValueId> open{graph.outputs[output].value}; !open.empty();) {
      const ValueId value = open.back();
      open.pop_back();
      if (value == kNoValue || seen[value] || !effects.is_changed[value]) continue;
      seen[value] = true;
      if (!is_comparable(value)) {
        const std::vector<ValueId>& inputs = graph.nodes[uses.producer[value]].inputs;
        open.insert(open.end(), inputs.begin(), inputs.end());
      } else if (!uses.is_output[value] || is_float(graph.outputs[output].dtype)) {
        graph.outputs.push_back({fmt::format("watched {}", decided.size()), value, graph.dtype(value)});
        decided.push_back(output);
      }
    }
  }
  return decided;
}

}  // namespace npurt
