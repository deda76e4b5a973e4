#include "fusion/planning.h"

#include <algorithm>

#include "fusion/placement/device_patterns.h"

#include "fusion/layout/byte_means.h"
#include "fusion/layout/channel_moves.h"
#include "fusion/layout/image_norms.h"
#include "fusion/segments/overwrites.h"
#include "graph/op_def.h"

namespace npurt {

ValueId Planning::add_value(Value value) {
  plan.graph.values.push_back(std::move(value));
  return static_cast<ValueId>(plan.graph.values.size()) - 1;
}

ValueId Planning::append(const std::string& origin, NewNode node) {
  if (node.output == kNoValue) {
    const Value& source = plan.graph.values[node.inputs[0]];
    node.output = add_value({.name = source.name, .dtype = source.dtype, .dims = std::move(node.dims)});
  }
  nodes.push_back(
      {{node.op, origin, std::move(node.inputs), {node.output}, {}, std::move(node.parameters)}, node.role});
  return node.output;
}

ValueId Planning::reshape(const std::string& origin, ValueId input, Dims dims, ValueId output) {
  return append(origin, {find_op("Reshape"), Role::kView, {input}, std::move(dims), {}, output});
}

ValueId Planning::transpose(const std::string& origin, ValueId input, const std::vector<int>& order) {
  Dims dims;
  for (const int axis : order) dims.push_back(plan.graph.dims(input)[axis]);
  return append(origin, {find_op("Transpose"),
                         Role::kView,
                         {input},
                         std::move(dims),
                         Parameters(Permutation{{order.begin(), order.end()}})});
}

ValueId Planning::slice(const std::string& origin, ValueId input, int axis, const Dim& first,
                        const Dim& length) {
  Dims dims = plan.graph.dims(input);
  dims[axis] = length;
  Slicing slicing = Slicing::whole(dims.size());
  slicing.starts[axis] = first;
  return append(origin,
                {find_op("Slice"), Role::kView, {input}, std::move(dims), Parameters(std::move(slicing))});
}

std::vector<Stage> value_stages(const Planning& planning) {
  const Graph& graph = planning.graph();
  std::vector<Stage> stages(graph.values.size(), Stage::kRun);
  for (size_t value = 0; value < stages.size(); ++value) {
    if (graph.values[value].constant) stages[value] = Stage::kOnce;
  }
  // The caller's buffers change from run to run.
  std::vector<bool> is_output(graph.values.size());
  for (const Port& port : graph.outputs) is_output[port.value] = true;

  const auto is_constant = [](const Dim& dim) { return dim.is_constant(); };
  for (const PlannedNode& node : planning.nodes) {
    Stage stage = node.parameters.open_sizes().empty() ? Stage::kOnce : Stage::kBind;
    for (const ValueId input : node.inputs) {
      if (input != kNoValue) stage = std::max(stage, stages[input]);
    }
    for (const ValueId output : node.outputs) {
      const Dims& dims = graph.dims(output);
      if (!std::all_of(dims.begin(), dims.end(), is_constant)) stage = std::max(stage, Stage::kBind);
      if (is_output[output] || node.op->is_impure()) stage = Stage::kRun;
    }
    for (const ValueId output : node.outputs) stages[output] = stage;
    // A buffer is written in one stage. The parts of a join are its own once views are resolved.
    if (node.role == PlannedNode::Role::kJoin && !planning.access.empty()) {
      for (const ValueId part : node.inputs) stages[part] = stage;
    }
  }
  return stages;
}

Plan make_plan(Graph head, const Target& target, const Shape& hints, const PlanOptions& options) {
  Planning planning{.plan = {std::move(head)}, .target = target, .hints = hints, .options = options};
  if (target.has_own_memory()) fuse_device_patterns(planning);
  assign_roles(planning);
  find_image_norms(planning);
  merge_join_parts(planning);
  find_byte_means(planning);
  find_channel_moves(planning);
  read_before_overwrites(planning);
  if (target.has_own_memory()) arrange_for_device(planning);
  assign_layouts(planning);
  resolve_views(planning);
  form_steps(planning);
  if (target.has_own_memory()) {
    place_steps(planning);
    narrow_buffers(planning);
  }
  for (PlannedNode& node : planning.nodes) planning.plan.graph.nodes.push_back(std::move(node));
  if (options.fusion) fuse_producers(planning.plan, target);
  return std::move(planning.plan);
}

}  // namespace npurt
