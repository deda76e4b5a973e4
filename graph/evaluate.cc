#include "graph/evaluate.h"

#include <algorithm>

#include "graph/builder.h"
#include "graph/infer.h"

namespace npurt {

std::vector<Tensor> evaluate_node(const Node& node, std::span<const Tensor> inputs) {
  Graph graph;
  ShapeEnv env(ShapeEnv::Mode::kAssume);
  GraphBuilder builder(graph, env);
  builder.set_origin(node.name);
  std::vector<ValueId> operands;
  for (const Tensor& input : inputs)
    operands.push_back(input.data == nullptr ? kNoValue : builder.constant(input));

  std::vector<Tensor> outputs;
  for (const ValueId output :
       builder.add_multi(node.op->name, operands, node.attributes, static_cast<int>(node.outputs.size()))) {
    outputs.push_back(Tensor::allocate(graph.dtype(output), evaluate(graph.dims(output), {})));
  }
  const Node& inferred = graph.nodes.back();
  run_reference(inferred, {}, inputs, outputs);
  return outputs;
}

void run_reference(const Node& node, std::span<const int64_t> symbols, std::span<const Tensor> inputs,
                   std::span<const Tensor> outputs) {
  if (std::all_of(outputs.begin(), outputs.end(), [](const Tensor& output) { return output.count() == 0; }))
    return;
  try {
    node.op->reference({*node.op, node.attributes, node.parameters, symbols, inputs, outputs});
  } catch (const Error& error) {
    fail(error.code(), "{}: {}", node_label(node), error.what());
  }
}

}  // namespace npurt
