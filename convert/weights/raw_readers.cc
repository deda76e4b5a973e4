#include "convert/weights/raw_readers.h"

#include <algorithm>
#include <cmath>

#include "formats/element.h"
#include "graph/built_ops.h"
#include "graph/op_def.h"
#include "graph/subgraphs.h"

namespace npurt {
namespace {

// A bias this many times the usual result costs int8 about 2% of that result.
constexpr double kCancellingBias = 3;

// Whether the node's results are mixed, normalised, bounded or looked up, and so free of its inputs' units.
bool ends_units(const Node& node, const std::vector<bool>& is_raw) {
  const OpDef& op = *node.op;
  if (op.kind == OpKind::kGather) return !is_raw[node.inputs[0]];
  return op.first_weight() >= 0 || op.factors() > 0 || op.is_norm() || op.bound == bound_by_one ||
         op.role(0) == InputRole::kSizes;
}

// What the additions of constants after a product, also among multiplications, add to each of its columns.
std::vector<double> bias_after(const Graph& graph, const Uses& uses, ValueId result, int64_t columns) {
  std::vector<double> bias(columns);
  std::vector<double> scale(columns, 1);
  while (uses.consumers[result].size() == 1) {
    const Node& node = graph.nodes[uses.consumers[result][0]];
    if (node.op->kind != OpKind::kReshape) {
      if (!has_word("Add Div Mul Sub", node.op->name)) break;
      const bool is_left = node.inputs[0] == result;
      const std::shared_ptr<const StoredTensor>& constant =
          graph.values[node.inputs[is_left ? 1 : 0]].constant;
      const int64_t count = constant ? element_count(constant->desc.base_sizes) : 0;
      if ((count != 1 && count != columns) || (!is_left && has_word("Div Sub", node.op->name))) break;
      const std::vector<double> numbers = to_doubles(to_plain(*constant));
      for (int64_t n = 0; n < columns; ++n) {
        const double number = numbers[n % count];
        if (node.op->name == "Mul") scale[n] *= number;
        if (node.op->name == "Div") scale[n] /= number;
        if (node.op->name == "Add" && scale[n] != 0) bias[n] += number / scale[n];
        if (node.op->name == "Sub" && scale[n] != 0) bias[n] -= number / scale[n];
      }
    }
    result = node.outputs[0];
  }
  return bias;
}

// The usual result is that of features which all weigh as much as the median one at a deviation of 1.
bool cancels(const std::vector<double>& bias, const WeightMatrix& matrix) {
  double bias_squares = 0;
  for (const double number : bias) bias_squares += number * number;
  if (bias_squares == 0) return false;
  const Tensor weights = matrix.elements();
  std::vector<double> rows(matrix.depth());
  for (int64_t i = 0, count = weights.count(); i < count; ++i)
    rows[i / matrix.columns()] += std::pow(weights.as<float>()[i], 2);
  std::erase_if(rows, [](double squares) { return !(squares > 0); });
  if (rows.empty()) return false;
  std::ranges::sort(rows);
  const double usual_squares = rows[(rows.size() - 1) / 2] * static_cast<double>(rows.size());
  return bias_squares > kCancellingBias * kCancellingBias * usual_squares;
}

void add_raw_readers(const Graph& graph, std::vector<RawReader>& readers) {
  const Uses uses(graph);
  std::vector<bool> is_raw(graph.values.size());
  for (const Port& input : graph.inputs) is_raw[input.value] = true;
  for (const Node& node : graph.nodes) {
    if (std::ranges::none_of(node.inputs, [&](ValueId in) { return in != kNoValue && is_raw[in]; })) continue;
    for (const auto& [name, subgraph] : subgraphs_of(node)) add_raw_readers(*subgraph, readers);
    for (const ValueId output : node.outputs) is_raw[output] = !ends_units(node, is_raw);
    const std::optional<WeightedNode> found = weights_of(graph, uses, node);
    if (!found || found->is_table || !found->obstacle.empty()) continue;
    const WeightMatrix& matrix = found->matrix;
    readers.push_back({matrix, cancels(bias_after(graph, uses, node.outputs[0], matrix.columns()), matrix)});
  }
}

}  // namespace

std::vector<RawReader> find_raw_readers(const Graph& graph) {
  std::vector<RawReader> readers;
  add_raw_readers(graph, readers);
  std::ranges::stable_sort(
      readers, {}, [](const RawReader& reader) { return reader.matrix.depth() * reader.matrix.columns(); });
  return readers;
}

}  // namespace npurt
