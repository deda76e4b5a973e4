// Replaces an If whose condition is a constant by the nodes of the branch that it takes.
#include "fusion/rewrites/match.h"
#include "fusion/rewrites/rules.h"

namespace npurt::rewrites {

bool inline_if(Rewriter& r, const Node& node) {
  if (!is(node, "If")) return false;
  const std::optional<double> condition = scalar_beside(r, node.inputs[0], node.inputs[0]);
  if (!condition) return false;
  const Graph& branch = node.attributes.graph(*condition != 0 ? "then_branch" : "else_branch");

  std::vector<ValueId> outer(branch.values.size(), kNoValue);
  for (size_t i = 0; i < branch.inputs.size(); ++i) outer[branch.inputs[i].value] = node.inputs[i + 1];
  for (size_t id = 0; id < outer.size(); ++id) {
    if (const Value& value = branch.values[id]; value.constant)
      outer[id] = r.constant(value.constant, value.name);
  }
  for (const Node& step : branch.nodes) {
    std::vector<ValueId> inputs;
    for (const ValueId input : step.inputs) inputs.push_back(input == kNoValue ? kNoValue : outer[input]);
    const std::vector<ValueId> outputs = r.add_like(step, std::move(inputs));
    for (size_t i = 0; i < outputs.size(); ++i) {
      outer[step.outputs[i]] = outputs[i];
      if (r.value(outputs[i]).name.empty()) r.set_name(outputs[i], branch.values[step.outputs[i]].name);
    }
  }
  std::vector<ValueId> results;
  for (const Port& port : branch.outputs) results.push_back(outer[port.value]);
  return r.replace(node, std::move(results));
}

}  // namespace npurt::rewrites
