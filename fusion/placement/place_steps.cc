// Divides the steps between a device and the host.
//
// Tuned and reference steps have their side. Bytecode runs on either, and a minimum cut places it so that the
// fewest buffers cross in each run; where that leaves a choice, it runs on the device. The model's inputs and
// outputs pull neither way, as only a run tells where the caller keeps them.
#include <algorithm>
#include <array>
#include <utility>

#include "fusion/layout/min_cut.h"
#include "fusion/planning.h"
#include "fusion/segments/overwrites.h"
#include "graph/op_def.h"

namespace npurt {
namespace {

constexpr int kHost = MinCut::kTrue;
constexpr int kDevice = MinCut::kFalse;
// Keeping an update in place is worth more than the transfers of all that its steps are likely to read.
constexpr int64_t kTransfersPerUpdate = 64;

bool is_empty(const Graph& graph, ValueId buffer) { return product(graph.dims(buffer)) == 0; }

// For each step, whether it works on the inputs' elements or draws numbers; the others follow from constants
// and sizes. `buffers` is the same for what they write.
struct Variation {
  std::vector<bool> steps;
  std::vector<bool> buffers;
};

Variation find_variation(Planning& planning) {
  const Graph& graph = planning.graph();
  Variation varies{{}, std::vector<bool>(graph.values.size())};
  for (const Port& port : graph.inputs) varies.buffers[port.value] = !graph.values[port.value].constant;
  for (Step& step : planning.plan.steps) {
    const auto empty = [&](ValueId buffer) { return is_empty(graph, buffer); };
    const bool is_idle = std::all_of(step.writes.begin(), step.writes.end(), empty);
    std::erase_if(step.reads, [&](ValueId buffer) { return is_idle || empty(buffer); });
    const bool is_random = step.node >= 0 && planning.nodes[step.node].op->is_impure();
    varies.steps.push_back(is_random || std::any_of(step.reads.begin(), step.reads.end(),
                                                    [&](ValueId buffer) { return varies.buffers[buffer]; }));
    for (const ValueId buffer : step.writes)
      varies.buffers[buffer] = varies.buffers[buffer] || varies.steps.back();
  }
  return varies;
}

void choose_sides(Planning& planning, const Variation& varies) {
  const Graph& graph = planning.graph();
  std::vector<Step>& steps = planning.plan.steps;
  // Each outweighs all of the cheaper ones together. Moving a constant costs 1.
  const int64_t step_cost = std::ssize(graph.values) + 1;
  const int64_t transfer_cost = step_cost * (std::ssize(steps) + 1);

  MinCut cut;
  std::vector<int> labels;
  std::vector<std::vector<int>> users(graph.values.size());
  for (size_t index = 0; index < steps.size(); ++index) {
    const Step& step = steps[index];
    int label = step.node >= 0 && planning.nodes[step.node].traits.on_device ? kDevice : kHost;
    if (step.kind == Step::Kind::kVector) {
      label = cut.add_node();
      if (step.stage == Stage::kRun) cut.prefer_same(std::array{label, kDevice}, step_cost);
    }
    labels.push_back(label);
    for (const ValueId buffer : step.reads) users[buffer].push_back(label);
    for (const ValueId buffer : step.writes) users[buffer].push_back(label);
  }
  for (ValueId buffer = 0; buffer < std::ssize(users); ++buffer) {
    if (users[buffer].empty()) continue;
    if (graph.values[buffer].constant) users[buffer].push_back(kHost);
    if (users[buffer].size() > 1) cut.prefer_same(users[buffer], varies.buffers[buffer] ? transfer_cost : 1);
  }

  // What is updated in place would have to cross whole, however little of it a step uses.
  for (const PlannedNode& node : planning.nodes) {
    if (!is_cache_update(node) && !is_overwrite(node)) continue;
    std::vector<int> together = users[node.outputs[0]];
    for (const ValueId input : std::span(node.inputs).first(is_overwrite(node) ? 1 : 2)) {
      const std::vector<int>& own = users[planning.access[input].buffer];
      together.insert(together.end(), own.begin(), own.end());
    }
    if (together.size() > 1) cut.prefer_same(together, kTransfersPerUpdate * transfer_cost);
  }

  const std::vector<bool> on_host = cut.solve();
  for (size_t index = 0; index < steps.size(); ++index) {
    Step& step = steps[index];
    step.on_device = !on_host[labels[index]];
    if (step.on_device || step.kind == Step::Kind::kConvert) continue;
    if (step.kind == Step::Kind::kVector) {
      step.reason = "it stays beside other work on the CPU, which saves a transfer";
    } else if (varies.steps[index]) {
      step.is_fallback = true;
    } else {
      step.reason = fmt::format("it follows from constants and sizes alone ({})", step.reason);
    }
  }
}

// Follows which side holds each buffer's contents. A join is written in parts, so a writer needs them too.
void add_transfers(Plan& plan) {
  struct Contents {
    bool on_host = false;
    bool on_device = false;
    Stage stage = Stage::kOnce;
  };
  std::vector<Contents> contents(plan.graph.values.size());
  for (size_t value = 0; value < contents.size(); ++value)
    contents[value].on_host = plan.graph.values[value].constant != nullptr;

  for (Step& step : std::exchange(plan.steps, {})) {
    const auto fetch = [&](ValueId buffer) {
      Contents& held = contents[buffer];
      bool& is_here = step.on_device ? held.on_device : held.on_host;
      if (is_here || !(held.on_host || held.on_device)) return;
      is_here = true;
      plan.steps.push_back({.kind = step.on_device ? Step::Kind::kUpload : Step::Kind::kDownload,
                            .kernel = step.on_device ? "upload" : "download",
                            .reads = {buffer},
                            .writes = {buffer},
                            .stage = held.stage,
                            .on_device = step.on_device});
    };
    std::for_each(step.reads.begin(), step.reads.end(), fetch);
    std::for_each(step.writes.begin(), step.writes.end(), fetch);
    for (const ValueId buffer : step.writes) contents[buffer] = {!step.on_device, step.on_device, step.stage};
    plan.steps.push_back(std::move(step));
  }
  std::stable_sort(plan.steps.begin(), plan.steps.end(),
                   [](const Step& a, const Step& b) { return a.stage < b.stage; });
  for (int index = 0; index < std::ssize(plan.steps); ++index) plan.steps[index].launch = index;
}

}  // namespace

void place_steps(Planning& planning) {
  choose_sides(planning, find_variation(planning));
  add_transfers(planning.plan);
}

}  // namespace npurt
