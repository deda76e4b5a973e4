#include "fusion/grouping/narrow_caches.h"

#include <algorithm>
#include <utility>

#include "graph/op_def.h"
#include "graph/ops/nn/attention.h"

namespace npurt {
namespace {

struct StoredEntries {
  ValueId values = kNoValue;
  ValueId scales = kNoValue;
};

const Node* planned_producer(const Planning& planning, ValueId value) {
  const auto found = std::find_if(planning.nodes.rbegin(), planning.nodes.rend(),
                                  [&](const Node& node) { return node.outputs[0] == value; });
  return found == planning.nodes.rend() ? nullptr : &*found;
}

StoredEntries stored_entries(const Planning& planning, ValueId widened) {
  const Graph& graph = planning.graph();
  const Node* node = planned_producer(planning, widened);
  ValueId scales = kNoValue;
  if (node != nullptr && node->op == find_op("Mul")) {
    Dims one_for_each_key = graph.dims(widened);
    one_for_each_key.back() = 1;
    scales = node->inputs[1];
    if (graph.dims(scales) != one_for_each_key) return {};
    node = planned_producer(planning, node->inputs[0]);
  }
  if (node == nullptr || !is_cast(*node) || graph.dims(node->inputs[0]) != graph.dims(widened)) return {};
  return {node->inputs[0], scales};
}

}  // namespace

void read_narrow_caches(const Planning& planning, Node& attention) {
  const StoredEntries keys = stored_entries(planning, attention.inputs[1]);
  const StoredEntries values = stored_entries(planning, attention.inputs[2]);
  if (keys.values == kNoValue || values.values == kNoValue) return;
  Node narrow = attention;
  narrow.inputs.resize(kValueScalesInput + 1, kNoValue);
  narrow.inputs[1] = keys.values;
  narrow.inputs[2] = values.values;
  narrow.inputs[kKeyScalesInput] = keys.scales;
  narrow.inputs[kValueScalesInput] = values.scales;
  const std::optional<KernelTraits> traits = planning.target.kernel_for(planning.graph(), narrow);
  if (traits && traits->on_device == planning.target.has_own_memory()) attention = std::move(narrow);
}

}  // namespace npurt
