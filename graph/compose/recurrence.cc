#include "graph/compose/recurrence.h"

#include <algorithm>

namespace npurt::compose {

std::vector<ValueId> recurrence(Composer& graph, const Cell& cell, const RecurrenceOperands& operands,
                                Attributes attributes) {
  const bool is_gru = cell.op == kGru.op;
  ValueId bias = operands.recurrent_bias;
  ValueId candidate_bias = kNoValue;
  if (is_gru && bias != kNoValue) {
    // The reset gate may scale the candidate's recurrent bias, so that one stays in the recurrence.
    const ValueId by_gate = graph.reshape_to(bias, {cell.gates, -1});
    candidate_bias = graph.reshape_to(graph.slice(by_gate, 0, 2, 3), {-1});
    bias =
        graph.reshape_to(graph.add("Pad", {graph.slice(by_gate, 0, 0, 2), graph.list({0, 0, 1, 0})}), {-1});
  }
  if (operands.input_bias != kNoValue) bias = graph.shifted(operands.input_bias, bias);
  const ValueId product = graph.add("MatMul", {operands.x, graph.transpose(operands.input_weights, {1, 0})});
  return graph.add_multi(
      cell.op,
      {graph.shifted(product, bias), operands.recurrent_weights, operands.hidden_state, operands.lengths,
       is_gru ? candidate_bias : operands.cell_state, operands.peepholes},
      std::move(attributes), 1 + cell.states);
}

ValueId reorder_gates(Composer& graph, ValueId stacked, const std::vector<int64_t>& order) {
  if (std::ranges::is_sorted(order)) return stacked;
  const ValueId width = graph.add("Div", {graph.size_list(stacked, 0), graph.index(std::ssize(order))});
  std::vector<ValueId> gates;
  for (const int64_t place : order) {
    const ValueId start = graph.add("Mul", {width, graph.index(place)});
    gates.push_back(graph.slice_between(stacked, 0, start, graph.add("Add", {start, width})));
  }
  return graph.concat(std::move(gates));
}

}  // namespace npurt::compose
