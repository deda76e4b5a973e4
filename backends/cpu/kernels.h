// What a tuned kernel of the CPU is, and what it is given. Each is defined in its own file, and has a row in
// cpu_backend.cc.
#pragma once

#include <memory>
#include <mutex>
#include <optional>

#include "backends/backend.h"
#include "backends/cpu/vm/schedule.h"
#include "backends/cpu/walk.h"

namespace npurt::cpu {

class HalfProducts;

struct PreparedStep {
  PreparedStep(const Plan& plan, const Step& step, Isa isa) : plan(plan), step(step), isa(isa) {
    if (step.program)
      schedule.emplace(*step.program, isa).requantizing = match_requantization(*step.program, isa);
    if (step.producer) producer = std::make_unique<PreparedStep>(plan, *step.producer, isa);
  }

  const Plan& plan;
  const Step& step;
  Isa isa;
  std::optional<Schedule> schedule;
  std::unique_ptr<PreparedStep> producer;
  // Null unless products may round their factors to 16 bits.
  std::shared_ptr<const HalfProducts> half_products;
  // See weight_analysis.h.
  mutable std::once_flag analyzed;
  mutable std::shared_ptr<const void> analysis;

  const Node& node() const { return plan.graph.nodes[step.node]; }
  bool is_blocked(size_t input) const { return plan.blocked.contains(node().inputs[input]); }
  // On storage sizes. One that is left out has no buffer.
  BoundInput input(size_t index, const BindContext& context) const {
    return node().input(index) == kNoValue ? BoundInput() : BoundInput(step.inputs[index], context.symbols);
  }
  Shape base_sizes(ValueId value, const BindContext& context) const {
    return evaluate(plan.base_dims(value), context.symbols);
  }
};

using Bound = std::unique_ptr<BoundKernel>;

struct TunedKernel {
  KernelTraits traits;
  bool (*takes)(const Graph&, const Node&);
  // The same for all of an op's kernels that have one name.
  Bound (*bind)(const PreparedStep&, const BindContext&);
  // Whether this node's kernel may be shared by steps that differ in their buffers alone. Null for never.
  bool (*is_shareable)(const Node&) = nullptr;
  // As in Target, for a `second` that this kernel runs. Null for never.
  bool (*can_fuse_producer)(const Plan&, const Step& first, const Step& second) = nullptr;
};

// The rest is for the kernels' definitions.

template <typename Kernel>
Bound bind_as(const PreparedStep& step, const BindContext& context) {
  return std::make_unique<Kernel>(step, context);
}

inline bool always_shareable(const Node& /*node*/) { return true; }

// Whether the result and all inputs are float32.
bool is_f32(const Graph& graph, const Node& node);

constexpr KernelTraits on_strides(std::string_view name) {
  return {.name = name, .strided_inputs = true, .epilogue = true};
}

}  // namespace npurt::cpu
