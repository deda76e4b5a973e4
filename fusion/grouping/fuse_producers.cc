// Fusion across layers: a tuned step computes its input piece by piece, so that the tensor between the two
// never leaves the cache and takes no memory.
#include <algorithm>

#include "fusion/planning.h"

namespace npurt {
namespace {

bool is_sole_link(const Step& first, const Step& second, const std::vector<int>& uses) {
  if (second.kind != Step::Kind::kTuned || !first.program || !second.program || first.stage != second.stage ||
      first.producer || first.writes.size() != 1) {
    return false;
  }
  const ValueId link = first.writes[0];
  const auto names_link = [&](const auto& place) { return place.buffer == link; };
  return uses[link] == 2 && names_link(second.inputs[0]) &&
         std::count_if(second.inputs.begin(), second.inputs.end(), names_link) == 1 &&
         std::none_of(second.program->addresses.begin(), second.program->addresses.end(), names_link);
}

}  // namespace

void fuse_producers(Plan& plan, const Target& target) {
  std::vector<int> uses(plan.graph.values.size());
  for (const Port& port : plan.graph.outputs) ++uses[port.value];
  for (const Step& step : plan.steps) {
    for (const ValueId buffer : step.reads) ++uses[buffer];
    for (const ValueId buffer : step.writes) ++uses[buffer];
  }

  std::vector<Step> steps;
  for (Step& step : plan.steps) {
    if (!steps.empty() && is_sole_link(steps.back(), step, uses) &&
        target.can_fuse_producer(plan, steps.back(), step)) {
      Step& first = steps.back();
      std::erase(step.reads, first.writes[0]);
      step.reads.insert(step.reads.end(), first.reads.begin(), first.reads.end());
      step.nodes.insert(step.nodes.begin(), first.nodes.begin(), first.nodes.end());
      step.producer = std::make_unique<Step>(std::move(first));
      steps.pop_back();
    }
    steps.push_back(std::move(step));
  }
  plan.steps = std::move(steps);
}

}  // namespace npurt
