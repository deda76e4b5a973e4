#include <algorithm>
#include <utility>

#include "formats/element.h"
#include "fusion/dvm/registry.h"
#include "fusion/internal_ops.h"
#include "fusion/planning.h"
#include "fusion/spell_rotary.h"

namespace npurt {
namespace {

using Role = PlannedNode::Role;

class RoleAssigner {
 public:
  explicit RoleAssigner(Planning& planning) : planning_(planning), graph_(planning.plan.graph) {}

  void place(Node node) {
    if (!planning_.target.runs_bytecode()) return keep(std::move(node), Role::kReference);
    if (node.op->name == "Concat") {
      // A cache starts out empty.
      if (!is_empty(node.outputs[0]))
        std::erase_if(node.inputs, [&](ValueId input) { return is_empty(input); });
    }
    if (has_empty_operand(node)) return keep(std::move(node), Role::kReference, "an operand is empty");
    if (node.op == &kContentsOp) return keep(std::move(node), Role::kReference, "shape arithmetic");
    if (dvm::is_addressable(graph_.dtype(node.outputs[0])) && place_data_movement(node)) return;
    if (node.op->name == "MatMul" && (rank(node.inputs[0]) == 1 || rank(node.inputs[1]) == 1)) {
      return place_vector_product(std::move(node));
    }
    if (node.op->name == "Attention" && is_single_zero(node.input(3))) node.inputs.resize(3);
    const std::optional<KernelTraits> traits = planning_.target.kernel_for(graph_, node);
    // Bytecode on a device is better than the CPU's kernel between two transfers.
    const bool is_spelt =
        node.op->name == "Rotary" && planning_.target.has_own_memory() && traits && !traits->on_device;
    if (traits && !is_spelt) {
      // Their parameters are in `resolved`, so a run need not compute them.
      if (node.op->name == "Resize") node.inputs.resize(1);
      if (node.op->name == "Pad") node.inputs = {node.inputs[0], kNoValue, node.input(2)};
      keep(std::move(node), Role::kTuned);
      planning_.nodes.back().traits = *traits;
      return;
    }
    std::string refusal = dvm::refusal(graph_, node);
    if (refusal.empty()) {
      if (node.op->kind != OpKind::kElementwise) node.inputs.resize(1);
      return keep(std::move(node), Role::kVector);
    }
    if (node.op->name == "Rotary" && dtype_bits(graph_.dtype(node.outputs[0])) == 32)
      return spell_rotary(planning_, node);
    keep(std::move(node), Role::kReference, refusal + ", and no tuned kernel takes this node");
  }

 private:
  void keep(Node node, Role role, std::string reason = {}) {
    planning_.nodes.push_back({std::move(node), role, {}, std::move(reason)});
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

  // Parameters, such as an empty list of axes, do not count.
  bool has_empty_operand(const Node& node) const {
    const bool all_are_data = node.op->name.ends_with("MatMul") || node.op->name == "QuantGather" ||
                              node.op->name == "Attention" || node.op->name.starts_with("Conv");
    const auto end = all_are_data || node.inputs.empty() ? node.inputs.end() : node.inputs.begin() + 1;
    const auto empty = [&](ValueId value) { return is_empty(value); };
    return std::any_of(node.inputs.begin(), end, empty) ||
           std::any_of(node.outputs.begin(), node.outputs.end(), empty);
  }

  bool place_data_movement(Node& node) {
    const std::string_view op = node.op->name;
    if (node.op->kind == OpKind::kReshape || op == "Transpose" || op == "Slice" || op == "Expand") {
      node.inputs.resize(1);
      keep(std::move(node), Role::kView);
      return true;
    }
    if (op == "Concat") {
      node.op = &kJoinOp;
      keep(std::move(node), Role::kJoin);
      return true;
    }
    return (op == "Gather" && place_single_gather(node)) || (op == "Tile" && place_tile(node)) ||
           (op == "Pad" && (place_crop(node) || place_constant_pad(node)));
  }

  // A Gather of one index that is surely in range is a Slice.
  bool place_single_gather(const Node& node) {
    const std::optional<Dims>& indices = graph_.values[node.inputs[1]].contents;
    if (!indices || indices->size() != 1 || !(*indices)[0].is_constant()) return false;
    const auto axis = static_cast<int>(node.resolved[0].constant());
    const Dim size = graph_.dims(node.inputs[0])[axis];
    const int64_t index = (*indices)[0].constant();
    const int64_t least = std::max<int64_t>(size.lower_bound().value_or(1), 1);
    if (index >= least || index < -least) return false;
    const ValueId part =
        planning_.slice(node.name, node.inputs[0], axis, index < 0 ? size + index : Dim(index), 1);
    planning_.reshape(node.name, part, {}, node.outputs[0]);
    return true;
  }

  // A Tile is an Expand of a new axis before each one that repeats.
  bool place_tile(const Node& node) {
    Dims split;
    Dims expanded;
    for (int axis = 0; axis < rank(node.inputs[0]); ++axis) {
      const Dim& size = graph_.dims(node.inputs[0])[axis];
      const std::optional<Dim> repeats = exact_div(graph_.dims(node.outputs[0])[axis], size);
      if (!repeats) return false;
      if (*repeats != 1) {
        split.emplace_back(1);
        expanded.push_back(*repeats);
      }
      split.push_back(size);
      expanded.push_back(size);
    }
    const ValueId once = planning_.reshape(node.name, node.inputs[0], split);
    const ValueId repeated = planning_.append(node.name, {find_op("Expand"), Role::kView, {once}, expanded});
    planning_.reshape(node.name, repeated, {}, node.outputs[0]);
    return true;
  }

  // A Pad that adds nothing is a Slice.
  bool place_crop(const Node& node) {
    const auto is_crop = [](const Dim& pad) { return pad.is_constant() && pad.constant() <= 0; };
    if (!std::all_of(node.resolved.begin(), node.resolved.end(), is_crop)) return false;
    ValueId part = node.inputs[0];
    for (int axis = 0; axis < rank(part); ++axis) {
      const Dim length = graph_.dims(node.outputs[0])[axis];
      if (length != graph_.dims(part)[axis])
        part = planning_.slice(node.name, part, axis, Dim(0) - node.resolved[axis], length);
    }
    planning_.reshape(node.name, part, {}, node.outputs[0]);
    return true;
  }

  // Constant padding is a Concat with an expanded scalar, one axis after another.
  bool place_constant_pad(const Node& node) {
    const auto is_growth = [](const Dim& pad) { return pad.is_constant() && pad.constant() >= 0; };
    if (node.attributes.text("mode") != "constant" || is_empty(node.input(2)) ||
        !std::all_of(node.resolved.begin(), node.resolved.end(), is_growth)) {
      return false;
    }
    ValueId padded = node.inputs[0];
    const DType dtype = graph_.dtype(padded);
    const ValueId fill =
        node.input(2) != kNoValue
            ? planning_.reshape(node.name, node.inputs[2], {})
            : planning_.add_value(
                  {"", std::make_shared<const StoredTensor>(as_stored(Tensor::allocate(dtype, {}))), dtype,
                   Dims{}});
    const int axes = rank(padded);
    for (int axis = axes - 1; axis >= 0; --axis) {
      std::vector<ValueId> parts{padded};
      Dims dims = graph_.dims(padded);
      for (const bool before : {true, false}) {
        dims[axis] = node.resolved[before ? axis : axes + axis];
        if (dims[axis] == 0) continue;
        parts.insert(before ? parts.begin() : parts.end(),
                     planning_.append(node.name, {find_op("Expand"), Role::kView, {fill}, dims}));
      }
      dims[axis] = graph_.dims(node.outputs[0])[axis];
      if (parts.size() > 1)
        padded = planning_.append(node.name, {&kJoinOp, Role::kJoin, parts, dims, {axis}});
    }
    planning_.reshape(node.name, padded, {}, node.outputs[0]);
    return true;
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
