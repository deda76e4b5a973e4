#include "runtime/plans/step_sizes.h"

#include <algorithm>

#include "graph/sizes/dim_numbers.h"

namespace npurt {
namespace {

struct Collector {
  void add(const Dim& dim) {
    if (dim.is_constant()) return;
    const int index = numbers.number(dim);
    std::vector<int>& own = all.of_step.back();
    if (std::ranges::find(own, index) == own.end()) own.push_back(index);
  }

  void add_all(const Dims& dims) {
    for (const Dim& dim : dims) add(dim);
  }

  void add_values(const std::vector<ValueId>& values) {
    for (const ValueId value : values) {
      if (value == kNoValue) continue;
      add_all(plan.graph.dims(value));
      if (plan.blocked.contains(value)) add_all(plan.base_dims(value));
    }
  }

  void add_access(const Access& access) {
    add(access.offset);
    for (const Factors& axis : access.axes) {
      for (const Factor& factor : axis) {
        add(factor.size);
        add(factor.stride);
      }
    }
  }

  void add_step(const Step& step) {
    add_values(step.reads);
    add_values(step.writes);
    for (const Access& access : step.inputs) add_access(access);
    if (step.node >= 0) {
      const Node& node = plan.graph.nodes[step.node];
      add_values(node.inputs);
      add_values(node.outputs);
      for (const Dim& size : node.parameters.open_sizes()) add(size);
    }
    if (step.producer) add_step(*step.producer);
    if (!step.program) return;
    add_all(step.program->axes);
    for (const dvm::Address& address : step.program->addresses) {
      add(address.offset);
      add_all(address.strides);
    }
  }

  const Plan& plan;
  StepSizes all;
  DimNumbers numbers;
};

}  // namespace

StepSizes list_step_sizes(const Plan& plan) {
  Collector collector{plan};
  for (const Step& step : plan.steps) {
    collector.all.of_step.emplace_back();
    collector.add_step(step);
  }
  collector.all.sizes = collector.numbers.dims();
  return std::move(collector.all);
}

}  // namespace npurt
