#include "runtime/state/state_ports.h"

#include <algorithm>
#include <utility>

#include "graph/infer.h"
#include "graph/op_def.h"
#include "runtime/state/state_flow.h"

namespace npurt {
namespace {

// The axis of a Concat that reads `input`, here or in a branch. Unless `output` is kNoValue, the Concat must
// make that, with `input` first.
std::optional<int64_t> joined_axis(const Graph& graph, ValueId input, ValueId output) {
  for (const Node& node : graph.nodes) {
    const auto operand = std::ranges::find(node.inputs, input) - node.inputs.begin();
    const auto result = std::ranges::find(node.outputs, output) - node.outputs.begin();
    if (operand == std::ssize(node.inputs) || (output != kNoValue && result == std::ssize(node.outputs)))
      continue;
    if (node.op->kind == OpKind::kConcat && (output == kNoValue || operand == 0))
      return node.attributes.integer("axis");
    if (node.op->kind != OpKind::kIf || operand == 0) continue;
    for (const char* name : {"then_branch", "else_branch"}) {
      const Graph& branch = node.attributes.graph(name);
      if (branch.inputs.size() + 1 != node.inputs.size() || branch.outputs.size() != node.outputs.size())
        continue;
      const ValueId inner = output == kNoValue ? kNoValue : branch.outputs[result].value;
      if (const auto axis = joined_axis(branch, branch.inputs[operand - 1].value, inner)) return axis;
    }
  }
  return std::nullopt;
}

// -1 unless that axis is open.
int open_joined_axis(const Graph& graph, const Port& input, ValueId output) {
  const auto rank = std::ssize(*input.dims);
  int64_t axis = joined_axis(graph, input.value, output).value_or(rank);
  if (axis < 0) axis += rank;
  return axis >= 0 && axis < rank && (*input.dims)[axis].size < 0 ? static_cast<int>(axis) : -1;
}

FirstSize size_named(const std::string& name, std::span<const Port> inputs) {
  for (int input = 0; !name.empty() && input < std::ssize(inputs); ++input) {
    if (!inputs[input].dims) continue;
    const std::vector<DeclaredDim>& dims = *inputs[input].dims;
    const auto found = std::ranges::find(dims, name, &DeclaredDim::name);
    if (found != dims.end()) return {.input = input, .axis = static_cast<int>(found - dims.begin())};
  }
  return {.size = 1, .is_guess = true};
}

StatePort describe(const Graph& graph, size_t index, size_t states) {
  const Port& input = graph.inputs[index];
  StatePort state{input, graph.outputs[index].name};
  const int appended = open_joined_axis(graph, input, graph.outputs[index].value);
  if (dtype_bits(input.dtype) >= 8) state.cache_axis = appended;
  const int empty = appended >= 0 ? appended : open_joined_axis(graph, input, kNoValue);
  for (const DeclaredDim& dim : *input.dims) {
    const bool is_known = dim.size >= 0 || std::ssize(state.first_sizes) == empty;
    state.first_sizes.push_back(is_known ? FirstSize{std::max<int64_t>(dim.size, 0)}
                                         : size_named(dim.name, std::span(graph.inputs).subspan(states)));
  }
  return state;
}

// Some exporters leave a cache's head size open, though the ops fix it. Others hide the Concat behind a Cast
// or a Transpose, or stack keys and values, and a window is sliced first.
void infer_first_sizes(const Graph& declared, std::vector<StatePort>& states) {
  const auto is_settled = [](const StatePort& state) {
    return state.cache_axis >= 0 && std::ranges::none_of(state.first_sizes, &FirstSize::is_guess);
  };
  if (std::ranges::all_of(states, is_settled)) return;
  Graph graph = declared;
  ShapeEnv env(ShapeEnv::Mode::kProve);
  infer_graph(graph, env);
  const std::vector<StateFlow> flows = trace_states(graph, states.size());
  const std::span<const Port> given = std::span(graph.inputs).subspan(states.size());
  for (size_t index = 0; index < states.size(); ++index) {
    StatePort& state = states[index];
    const bool is_cache = state.cache_axis >= 0;
    state.has_placeholder = !is_cache && flows[index].has_placeholder;
    const Dims& before = graph.dims(graph.inputs[index].value);
    const std::optional<Dims>& result = graph.values[graph.outputs[index].value].dims;
    for (size_t axis = 0; axis < before.size(); ++axis) {
      FirstSize& first = state.first_sizes[axis];
      if (before[axis].is_constant() || (is_cache && !first.is_guess)) continue;
      const std::optional<Dim> after =
          result && result->size() == before.size() ? std::optional((*result)[axis]) : std::nullopt;
      if (after && (*after - before[axis]).lower_bound() > 0) first = {0};
      if (!is_cache && flows[index].keeps_size[axis]) {
        // However it is joined, it could never grow from an empty start.
        first = size_named((*state.port.dims)[axis].name, given);
      } else if (!is_cache && flows[index].is_joined[axis]) {
        const bool is_as_named =
            first.input >= 0 && after == graph.dims(given[first.input].value)[first.axis];
        if (!is_as_named) first = {0};
      }
      if (state.has_placeholder && first.is_guess) first.size = 0;
      if (!state.has_placeholder && first.is_guess && after && after->is_constant())
        first = {after->constant()};
    }
  }
}

void move_to_front(std::vector<Port>& ports, std::span<const Tie> ties, size_t Tie::*side) {
  std::vector<Port> ordered;
  std::vector<bool> is_tied(ports.size());
  for (const Tie& tie : ties) {
    ordered.push_back(ports[tie.*side]);
    is_tied[tie.*side] = true;
  }
  for (size_t index = 0; index < ports.size(); ++index) {
    if (!is_tied[index]) ordered.push_back(ports[index]);
  }
  ports = std::move(ordered);
}

}  // namespace

std::vector<StatePort> separate_state(Graph& graph, std::span<const Tie> ties) {
  move_to_front(graph.inputs, ties, &Tie::input);
  move_to_front(graph.outputs, ties, &Tie::output);
  std::vector<StatePort> states;
  for (size_t index = 0; index < ties.size(); ++index) states.push_back(describe(graph, index, ties.size()));
  infer_first_sizes(graph, states);
  return states;
}

}  // namespace npurt
