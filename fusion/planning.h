// The state that the planner's passes share, and the passes in their order.
#pragma once

#include <string>
#include <unordered_map>
#include <vector>

#include "fusion/plan.h"

namespace npurt {

// Why a node runs through its reference, on any device.
inline constexpr char kEmptyOperand[] = "an operand is empty";

// A node with what the planner has decided about it.
struct PlannedNode : Node {
  enum class Role {
    kReference,
    kConvert,
    kVector,  // May join a DVM kernel.
    kTuned,
    kView,  // Runs nothing: its consumers read through it.
    kJoin,  // Runs nothing: its inputs were written into its output.
  };

  Role role = Role::kReference;
  KernelTraits traits;  // Of a tuned node.
  std::string reason;   // Why it runs by reference, or why a conversion or a copy is there.
  bool changes_layout = false;
};

struct Planning {
  using Role = PlannedNode::Role;

  Plan plan;  // Its graph's nodes are in `nodes` until the end.
  std::vector<PlannedNode> nodes;
  const Target& target;
  const Shape& hints;
  PlanOptions options;

  // From resolve_views() on, for each value: where it is read, and the value that must be computed for that.
  std::vector<Access> access;
  std::vector<ValueId> root;
  std::vector<int> producer;

  const Graph& graph() const { return plan.graph; }
  int64_t hinted_count(ValueId value) const { return product(plan.graph.dims(value)).evaluate(hints); }

  // Appends a node that needs no inference, and returns its output: `output`, or else a new value.
  struct NewNode {
    const OpDef* op;
    Role role;
    std::vector<ValueId> inputs;
    Dims dims;
    Parameters parameters;
    ValueId output = kNoValue;
  };
  ValueId append(const std::string& origin, NewNode node);
  ValueId add_value(Value value);
  ValueId reshape(const std::string& origin, ValueId input, Dims dims, ValueId output = kNoValue);
  ValueId transpose(const std::string& origin, ValueId input, const std::vector<int>& order);
  ValueId slice(const std::string& origin, ValueId input, int axis, const Dim& first, const Dim& length);
};

// Gives each node its role, after spelling some in terms that the target runs better.
void assign_roles(Planning& planning);
// Gives a device's kernels channels-last images and dense weights, through views and copies.
void arrange_for_device(Planning& planning);
// Chooses plain or blocked for every tensor, and gives weights the layouts that kernels want.
void assign_layouts(Planning& planning);
// Turns views into accesses, adding a copy where strides cannot serve.
void resolve_views(Planning& planning);
// Groups nodes into kernels and orders them.
void form_steps(Planning& planning);
// Makes a step the producer of the next where the target can.
void fuse_producers(Plan& plan, const Target& target);
// Puts each step on the device or the host, and adds the transfers between them.
void place_steps(Planning& planning);
// Gives the target's storage dtype to the float32 buffers that its products and convolutions lead to. Where
// that is float32, it gives a half model's products the factors of 16 bits that half_products.h allows.
void narrow_buffers(Planning& planning);

// For each value.
std::vector<Stage> value_stages(const Planning& planning);

}  // namespace npurt
