// Orders the groups, and makes each a step.
#include <algorithm>
#include <set>

#include "fusion/grouping/grouping.h"
#include "fusion/internal_ops.h"

namespace npurt {
namespace {

using Role = PlannedNode::Role;

// Vector kernels up to this many elements are too small to split over threads, so they share a launch.
constexpr int64_t kSmallKernel = int64_t{1} << 14;

void sort_unique(std::vector<int>& numbers) {
  std::sort(numbers.begin(), numbers.end());
  numbers.erase(std::unique(numbers.begin(), numbers.end()), numbers.end());
}

void add_main_node(const Planning& planning, Step& step) {
  const PlannedNode& node = planning.nodes[step.node];
  step.kind = node.role == Role::kTuned
                  ? Step::Kind::kTuned
                  : (node.role == Role::kConvert ? Step::Kind::kConvert : Step::Kind::kReference);
  step.kernel =
      node.role == Role::kTuned ? node.traits.name : (node.role == Role::kConvert ? "convert" : "reference");
  step.reason = node.reason;
  for (const ValueId input : node.inputs) {
    step.inputs.push_back(input == kNoValue ? Access{} : planning.access[input]);
    if (input != kNoValue) step.reads.push_back(step.inputs.back().buffer);
  }
  if (!step.program) step.writes = node.outputs;
}

// Lists the views that the step reads through, and tells whether it only changes a layout.
void explain(const Planning& planning, const Group& group, Step& step) {
  bool only_copies = true;
  for (const int index : group.nodes) {
    const PlannedNode& node = planning.nodes[index];
    only_copies &= node.op == &kCopyOp || node.op == &kConvertOp;
    step.is_conversion |= node.changes_layout;
    if (only_copies && !node.reason.empty()) step.reason = node.reason;
    for (ValueId input : node.inputs) {
      for (; input != kNoValue && planning.root[input] != input;
           input = planning.nodes[planning.producer[input]].inputs[0]) {
        step.nodes.push_back(planning.producer[input]);
      }
    }
  }
  step.is_conversion &= only_copies;
  sort_unique(step.nodes);
}

Step make_step(const Planning& planning, Group& group, int launch) {
  Step step{.kind = Step::Kind::kVector,
            .kernel = "vector",
            .node = group.main,
            .program = std::move(group.program),
            .stage = group.stage,
            .launch = launch,
            .nodes = group.nodes,
            .reason = std::move(group.reason)};
  if (group.main >= 0) add_main_node(planning, step);
  if (step.program) {
    for (const dvm::Instruction& instruction : step.program->code) {
      if (instruction.address < 0) continue;
      (instruction.opcode == dvm::Opcode::kStore ? step.writes : step.reads)
          .push_back(step.program->addresses[instruction.address].buffer);
    }
  }
  sort_unique(step.reads);
  sort_unique(step.writes);
  explain(planning, group, step);
  return step;
}

}  // namespace

void form_steps(Planning& planning) {
  std::vector<Group> groups = group_nodes(planning);
  std::vector<int> waiting(groups.size());
  for (const Group& group : groups) {
    for (const int successor : group.successors) ++waiting[successor];
  }

  // Groups run in the model's order where they can, which keeps lifetimes as short as its author did.
  using Entry = std::pair<Stage, int>;
  std::set<Entry> ready;
  std::set<Entry> ready_and_small;
  const auto release = [&](int index) {
    const Group& group = groups[index];
    ready.insert({group.stage, index});
    const auto is_small = [&](int node) {
      return std::max(planning.hinted_count(planning.nodes[node].inputs[0]),
                      planning.hinted_count(planning.nodes[node].outputs[0])) <= kSmallKernel;
    };
    if (planning.options.fusion && group.main < 0 &&
        std::all_of(group.nodes.begin(), group.nodes.end(), is_small)) {
      ready_and_small.insert({group.stage, index});
    }
  };
  for (int index = 0; index < std::ssize(groups); ++index) {
    if (!groups[index].nodes.empty() && waiting[index] == 0) release(index);
  }

  for (int launch = 0; !ready.empty(); ++launch) {
    const Entry next = *ready.begin();
    const std::vector<Entry> members =
        ready_and_small.contains(next)
            ? std::vector(ready_and_small.begin(),
                          ready_and_small.lower_bound({next.first, std::ssize(groups)}))
            : std::vector{next};
    for (const Entry& member : members) {
      ready.erase(member);
      ready_and_small.erase(member);
      Group& group = groups[member.second];
      if (group.main < 0 || planning.nodes[group.main].role != Role::kJoin)
        planning.plan.steps.push_back(make_step(planning, group, launch));
      for (const int successor : group.successors) {
        if (--waiting[successor] == 0) release(successor);
      }
    }
  }
}

}  // namespace npurt
