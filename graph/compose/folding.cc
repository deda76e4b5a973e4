#include "graph/compose/folding.h"

#include <algorithm>

#include "graph/evaluate.h"

namespace npurt::compose {
namespace {

constexpr int kMostFoldedNodes = 32;
// The results of a node may take this many times the bytes of its operands, and 64 KiB.
constexpr int64_t kMostGrowth = 2;
constexpr int64_t kAlwaysFolded = 1 << 16;

// A builder numbers the nodes' results in order.
const Node* producer_of(const Graph& graph, ValueId value) {
  const auto node = std::ranges::partition_point(
      graph.nodes, [&](const Node& each) { return each.outputs.empty() || each.outputs.back() < value; });
  return node != graph.nodes.end() && std::ranges::count(node->outputs, value) > 0 ? &*node : nullptr;
}

struct Folder {
  std::optional<Tensor> fold(ValueId value) {
    if (std::optional<Tensor> known = graph.known_tensor(value)) return known;
    const Node* node = producer_of(graph.builder().graph(), value);
    if (node == nullptr || node->op->is_impure() || node->op->is_control() || --nodes_left < 0)
      return std::nullopt;
    std::vector<Tensor> inputs;
    for (const ValueId input : node->inputs) {
      const std::optional<Tensor> operand = input == kNoValue ? Tensor{} : fold(input);
      if (!operand) return std::nullopt;
      if (input != kNoValue && graph.builder().graph().values[input].constant)
        allowance += kMostGrowth * std::ssize(operand->bytes());
      inputs.push_back(*operand);
    }
    for (const ValueId output : node->outputs) {
      const std::optional<Dims> dims = graph.dims(output);
      const std::optional<Shape> sizes = dims ? constant_shape(*dims) : std::nullopt;
      if (!sizes || byte_size(graph.dtype(output), element_count(*sizes)) > allowance) return std::nullopt;
      if (node->op->kind == OpKind::kReshape)
        return Tensor{inputs[0].dtype, *sizes, inputs[0].data, inputs[0].owner};
    }
    return evaluate_node(*node, inputs)[std::ranges::find(node->outputs, value) - node->outputs.begin()];
  }

  const Composer& graph;
  int nodes_left = kMostFoldedNodes;
  int64_t allowance = kAlwaysFolded;
};

}  // namespace

std::optional<Tensor> folded_tensor(const Composer& graph, ValueId value) {
  return Folder{graph}.fold(value);
}

}  // namespace npurt::compose
