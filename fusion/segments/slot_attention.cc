#include "fusion/segments/slot_attention.h"

#include <algorithm>

#include "graph/op_def.h"
#include "graph/ops/nn/attention.h"

namespace npurt {
namespace {

// How a value depends on the padding, from least to most.
enum class Padded {
  kNot,
  kEntries,    // It is a cache, or has an entry for each of one's entries.
  kPositions,  // Its elements may change with the amount of padding. A mask's do.
};

bool depends_on(const Dim& dim, int symbol, Shape hints) {
  const int64_t before = dim.evaluate(hints);
  hints[symbol] *= 2;
  return dim.evaluate(hints) != before;
}

class PaddingTracer {
 public:
  PaddingTracer(const LinearGraph& linear, Segment& segment, const ShapeEnv& env)
      : graph_(segment.graph), env_(env), padded_(graph_.values.size()), culprits_(padded_.size()) {
    for (size_t index = 0; index < graph_.inputs.size(); ++index) {
      if (linear.variables[segment.ports.inputs[index]].cache_axis >= 0) add_cache(graph_.inputs[index]);
    }
  }

  // Returns whether the node is an Attention that reads a cache.
  bool trace(const Node& node) {
    Padded result = has_padded_parameters(node) ? Padded::kPositions : Padded::kNot;
    const Node* culprit = result == Padded::kPositions ? &node : nullptr;
    const bool attends = reads_cache(node);
    for (size_t input = 0; input < (attends ? 1 : node.inputs.size()); ++input) {
      // A list of sizes or axes counts by what the rule made of it, unless the result is computed from it.
      const bool only_shapes = node.op->role(input) == InputRole::kParameter && input > 0 &&
                               node.op->role(0) != InputRole::kParameter;
      if (node.inputs[input] == kNoValue || only_shapes) continue;
      const Padded operand = as_operand(node, input);
      if (operand == Padded::kPositions) culprit = &node;
      result = std::max(result, operand);
      if (culprits_[node.inputs[input]] != nullptr)
        culprits_[node.outputs[0]] = culprits_[node.inputs[input]];
    }
    for (const ValueId output : node.outputs) {
      padded_[output] = result;
      culprits_[output] = culprits_[node.outputs[0]] != nullptr ? culprits_[node.outputs[0]] : culprit;
    }
    return attends;
  }

  void check_output(const Port& port, bool is_cache) const {
    if (is_cache ? padded_[port.value] == Padded::kEntries
                 : padded_[port.value] == Padded::kNot && !has_padded_axis(port.value))
      return;
    const Node* culprit = culprits_[port.value];
    fail(ErrorCode::kUnsupported,
         "the model cannot run in slots, as '{}' would depend on their padding{}; it must take its positions "
         "as an "
         "input, and read its caches and its mask through attention alone",
         port.name, culprit != nullptr ? " from " + node_label(*culprit) + " on" : "");
  }

 private:
  // The padded sizes are the past's length, and any that the model requires to grow with it, as a mask's
  // width.
  void add_cache(const Port& port) {
    padded_[port.value] = Padded::kEntries;
    const std::optional<int> length = graph_.dims(port.value)[0].as_symbol();
    if (!length)
      fail(ErrorCode::kUnsupported, "the model cannot run in slots, as it fixes the length of '{}'",
           port.name);
    if (std::ranges::count(symbols_, *length) > 0) return;
    symbols_.push_back(*length);
    const Shape& hints = env_.hints();
    for (const Guard& guard : env_.guards()) {
      if (guard.test == Guard::Test::kNonZero || !depends_on(guard.value, *length, hints)) continue;
      for (int other = 0; other < std::ssize(hints); ++other) {
        if (hints[other] > hints[*length] && depends_on(guard.value, other, hints)) symbols_.push_back(other);
      }
    }
  }

  bool is_padded(const Dim& dim) const {
    return !dim.is_constant() &&
           std::ranges::any_of(symbols_, [&](int symbol) { return depends_on(dim, symbol, env_.hints()); });
  }

  bool any_padded(std::span<const Dim> dims) const {
    return std::ranges::any_of(dims, [&](const Dim& dim) { return is_padded(dim); });
  }

  bool has_padded_axis(ValueId value) const { return any_padded(graph_.dims(value)); }
  bool has_padded_parameters(const Node& node) const { return any_padded(node.parameters.open_sizes()); }

  Padded as_operand(const Node& node, size_t input) const {
    const ValueId value = node.inputs[input];
    const OpKind kind = node.op->kind;
    if (padded_[value] == Padded::kEntries) {
      const bool keeps_entries = (node.op->is_view() && kind != OpKind::kSlice) ||
                                 kind == OpKind::kElementwise || (kind == OpKind::kConcat && input == 0);
      return keeps_entries ? Padded::kEntries : Padded::kPositions;
    }
    // Some exports cut a table of angles to the whole length, and then look positions up in it.
    const bool is_table = kind == OpKind::kGather && input == 0;
    return has_padded_axis(value) && !is_table ? Padded::kPositions : padded_[value];
  }

  bool reads_cache(const Node& node) const {
    const auto is_cache = [&](int input) {
      const ValueId value = node.inputs[input];
      return padded_[value] == Padded::kEntries && is_padded(graph_.dims(value)[2]) &&
             graph_.dims(value)[0] == graph_.dims(node.outputs[0])[0];
    };
    return node.op->kind == OpKind::kAttention && is_cache(1) && is_cache(2) &&
           (node.attributes.integer("causal") == 0 || node.attributes.integer("causal_from_end") != 0);
  }

  const Graph& graph_;
  const ShapeEnv& env_;
  std::vector<int> symbols_;
  std::vector<Padded> padded_;
  std::vector<const Node*> culprits_;  // For each value, an early node through which its positions came.
};

}  // namespace

void hide_slot_padding(const LinearGraph& linear, Segment& segment, const InputPattern& first_keys,
                       const ShapeEnv& env) {
  Graph& graph = segment.graph;
  const auto input = static_cast<ValueId>(graph.values.size());
  graph.values.push_back(
      {linear.variables[linear.first_keys].value->name, nullptr, first_keys.dtype, first_keys.dims});
  PaddingTracer tracer(linear, segment, env);
  for (Node& node : graph.nodes) {
    if (!tracer.trace(node)) continue;
    if (graph.dims(node.outputs[0])[0].evaluate(env.hints()) != first_keys.dims[0].constant())
      fail(ErrorCode::kUnsupported, "the model cannot run in slots, as the batch of {} is not theirs",
           node_label(node));
    node.inputs.resize(kFirstKeysInput, kNoValue);
    node.inputs.push_back(input);
  }
  for (size_t index = 0; index < graph.outputs.size(); ++index) {
    const int port = segment.ports.outputs[index].port;
    tracer.check_output(graph.outputs[index], port >= 0 && port < std::ssize(linear.cache_axes));
  }
  // A cut could hide from the later segment that a size is a padded one.
  if (segment.ports.end < linear.end())
    fail(ErrorCode::kUnsupported, "the model cannot run in slots, as {}", segment.ports.reason);
  graph.inputs.push_back({graph.values[input].name, input, first_keys.dtype});
  segment.ports.inputs.push_back(linear.first_keys);
}

}  // namespace npurt
