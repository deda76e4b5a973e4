#include "fusion/segments/sliced_ranges.h"

#include <utility>
#include <vector>

#include "fusion/internal_ops.h"

namespace npurt {

void shorten_sliced_ranges(Graph& graph) {
  const OpDef* const range_op = find_op("Range");
  const Uses uses(graph);
  const std::vector<Node> nodes = std::exchange(graph.nodes, {});
  for (const Node& node : nodes) {
    const int producer = node.op->kind == OpKind::kSlice ? uses.producer[node.inputs[0]] : -1;
    if (producer < 0 || nodes[producer].op != range_op || node.parameters.as<Slicing>().steps[0] != 1 ||
        !graph.values[nodes[producer].inputs[0]].contents ||
        !graph.values[nodes[producer].inputs[2]].contents) {
      graph.nodes.push_back(node);
      continue;
    }
    Node range = nodes[producer];
    const Dim delta = graph.values[range.inputs[2]].contents->at(0);
    const Dim start =
        graph.values[range.inputs[0]].contents->at(0) + node.parameters.as<Slicing>().starts[0] * delta;
    const Dim limit = start + graph.dims(node.outputs[0])[0] * delta;
    for (const int bound : {0, 1}) {
      const Dims contents{bound == 0 ? start : limit};
      range.inputs[bound] = static_cast<ValueId>(graph.values.size());
      graph.values.push_back({"", nullptr, graph.dtype(range.outputs[0]), Dims{}, contents});
      graph.nodes.push_back(
          {&kContentsOp, range.name, {}, {range.inputs[bound]}, {}, Parameters(Contents{contents})});
    }
    range.outputs = node.outputs;
    graph.nodes.push_back(std::move(range));
  }
}

}  // namespace npurt
