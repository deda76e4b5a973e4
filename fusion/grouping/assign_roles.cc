// Decides how each node runs: as a view, as bytecode, on a tuned kernel or through its reference.
#include <algorithm>
#include <utility>

#include "formats/element.h"
#include "fusion/dvm/registry.h"
#include "fusion/grouping/decompose.h"
#include "fusion/grouping/narrow_caches.h"
#include "fusion/grouping/transposed_pixels.h"
#include "fusion/internal_ops.h"
#include "fusion/planning.h"
#include "fusion/segments/overwrites.h"

namespace npurt {
namespace {

using Role = PlannedNode::Role;

class RoleAssigner {
 public:
  explicit RoleAssigner(Planning& planning) : planning_(planning), graph_(planning.plan.graph) {}

  void place(Node node) {
    if (!planning_.target.runs_bytecode()) return keep(std::move(node), Role::kReference);
    if (node.op->kind == OpKind::kConcat) {
      // A cache starts out empty.
      if (!is_empty(node.outputs[0]))
        std::erase_if(node.inputs, [&](ValueId input) { return is_empty(input); });
    }
    if (is_idle_scatter(node))
      return static_cast<void>(planning_.reshape(node.name, node.inputs[0], {}, node.outputs[0]));
    if (has_empty_operand(node)) return keep(std::move(node), Role::kReference, kEmptyOperand);
    if (node.op == &kContentsOp) return keep(std::move(node), Role::kReference, "shape arithmetic");
    if (dvm::is_addressable(graph_.dtype(node.outputs[0])) && place_data_movement(node)) return;
    if (node.op->kind == OpKind::kMatMul && (rank(node.inputs[0]) == 1 || rank(node.inputs[1]) == 1)) {
      return place_vector_product(std::move(node));
    }
    if (node.op->kind == OpKind::kAttention && is_single_zero(node.input(3))) {
      node.inputs[3] = kNoValue;
      drop_parameter_inputs(node);
    }
    if (node.op->kind == OpKind::kAttention) read_narrow_caches(planning_, node);
    if (decompose_into_pixels(planning_, node, [&](Node part) { place(std::move(part)); })) return;
    const std::optional<KernelTraits> traits = planning_.target.kernel_for(graph_, node);
    // Bytecode on a device is better than the CPU's kernel between two transfers.
    const bool has_own_kernel = traits && (traits->on_device || !planning_.target.has_own_memory());
    if (!has_own_kernel && decompose_into_bytecode(planning_, node)) return;
    if (traits) {
      drop_parameter_inputs(node);
      keep(std::move(node), Role::kTuned);
      planning_.nodes.back().traits = *traits;
      return;
    }
    std::string refusal = dvm::refusal(graph_, node);
    if (refusal.empty()) {
      drop_parameter_inputs(node);
      return keep(std::move(node), Role::kVector);
    }
    if (planning_.target.has_own_memory()) take_parameters_from_sizes(node);
    keep(std::move(node), Role::kReference, refusal + ", and no tuned kernel takes this node");
  }

 private:
  void keep(Node node, Role role, std::string reason = {}) {
    planning_.nodes.push_back({std::move(node), role, {}, std::move(reason)});
  }

  // What ended the last segment, such as a Range's limit, is a size by now. A node that reads only such
  // numbers is no fallback.
  void take_parameters_from_sizes(Node& node) {
    for (size_t input = 0; input < node.inputs.size(); ++input) {
      if (node.inputs[input] == kNoValue || node.op->role(input) != InputRole::kParameter) continue;
      const Value value = graph_.values[node.inputs[input]];
      if (value.constant || !value.contents) continue;
      node.inputs[input] = planning_.add_value(value);
      place({&kContentsOp, node.name, {}, {node.inputs[input]}, {}, Parameters(Contents{*value.contents})});
    }
  }

  int rank(ValueId value) const { return static_cast<int>(graph_.dims(value).size()); }

  bool is_empty(ValueId value) const {
    return value != kNoValue &&
           std::find(graph_.dims(value).begin(), graph_.dims(value).end(), 0) != graph_.dims(value).end();
  }

  bool is_single_zero(ValueId value) const {
    return value != kNoValue && graph_.values[value].constant && product(graph_.dims(value)) == 1 &&
           to_doubles(to_plain(*graph_.values[value].constant))[0] == 0;
  }

  // As for a level of a detector's pyramid that has no box.
  bool is_idle_scatter(const Node& node) const {
    return node.op->element_use == ElementUse::kMoved && node.attributes.find("reduction") != nullptr &&
           is_empty(node.inputs[2]) && !is_empty(node.outputs[0]) && !is_overwrite(node) &&
           dvm::is_addressable(graph_.dtype(node.outputs[0]));
  }

  // Parameters, such as an empty list of axes, do not count.
  bool has_empty_operand(const Node& node) const {
    for (size_t input = 0; input < node.inputs.size(); ++input) {
      if (node.op->role(input) != InputRole::kParameter && is_empty(node.inputs[input])) return true;
    }
    return std::ranges::any_of(node.outputs, [&](ValueId output) { return is_empty(output); });
  }

  bool place_data_movement(Node& node) {
    if (node.op->is_view()) {
      drop_parameter_inputs(node);
      keep(std::move(node), Role::kView);
      return true;
    }
    if (node.op->kind == OpKind::kConcat) {
      node.op = &kJoinOp;
      keep(std::move(node), Role::kJoin);
      return true;
    }
    return decompose_into_views(planning_, node);
  }

  // Kernels see matrices alone.
  void place_vector_product(Node node) {
    const ValueId output = node.outputs[0];
    Dims dims = graph_.dims(output);
    if (rank(node.inputs[1]) == 1) {
      node.inputs[1] = planning_.reshape(node.name, node.inputs[1], {graph_.dims(node.inputs[1])[0], 1});
      dims.emplace_back(1);
    }
    if (rank(node.inputs[0]) == 1) {
      node.inputs[0] = planning_.reshape(node.name, node.inputs[0], {1, graph_.dims(node.inputs[0])[0]});
      dims.insert(dims.end() - 1, 1);
    }
    const ValueId matrix = planning_.add_value(
        {.name = graph_.values[output].name, .dtype = graph_.dtype(output), .dims = dims});
    const std::string name = node.name;
    node.outputs = {matrix};
    place(std::move(node));
    planning_.reshape(name, matrix, {}, output);
  }

  Planning& planning_;
  Graph& graph_;
};

// Views and reductions have dropped the inputs that held their parameters.
void drop_unused_nodes(Planning& planning) {
  std::vector<bool> live(planning.graph().values.size());
  for (const Port& port : planning.graph().outputs) live[port.value] = true;
  for (auto node = planning.nodes.rbegin(); node != planning.nodes.rend(); ++node) {
    if (std::none_of(node->outputs.begin(), node->outputs.end(),
                     [&](ValueId output) { return live[output]; })) {
      node->op = nullptr;
      continue;
    }
    for (const ValueId input : node->inputs) {
      if (input != kNoValue) live[input] = true;
    }
  }
  std::erase_if(planning.nodes, [](const Node& node) { return node.op == nullptr; });
}

}  // namespace

void assign_roles(Planning& planning) {
  RoleAssigner assigner(planning);
  for (Node& node : std::exchange(planning.plan.graph.nodes, {})) assigner.place(std::move(node));
  drop_unused_nodes(planning);
}

}  // namespace npurt
