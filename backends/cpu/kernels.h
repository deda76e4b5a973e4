// The CPU's kernels: for each, which nodes it takes and how it binds. cpu_backend.cc lists them.
#pragma once

#include <memory>
#include <optional>

#include "backends/backend.h"
#include "backends/cpu/conv/filter_analysis.h"
#include "backends/cpu/gemm/saturation_analysis.h"
#include "backends/cpu/vm/schedule.h"
#include "backends/cpu/walk.h"

namespace npurt::cpu {

struct PreparedStep {
  PreparedStep(const Plan& plan, const Step& step, Isa isa) : plan(plan), step(step), isa(isa) {
    if (step.program) schedule.emplace(*step.program, isa);
    if (step.producer) producer = std::make_unique<PreparedStep>(plan, *step.producer, isa);
  }

  const Plan& plan;
  const Step& step;
  Isa isa;
  std::optional<Schedule> schedule;
  std::unique_ptr<PreparedStep> producer;
  mutable SharedSaturationAnalysis weights;
  mutable SharedFilterAnalysis filters;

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

Bound bind_vector(const PreparedStep& step, const BindContext& context);
Bound bind_convert(const PreparedStep& step, const BindContext& context);
Bound bind_matmul(const PreparedStep& step, const BindContext& context);
bool takes_grouped_matmul(const Graph& graph, const Node& node);
Bound bind_grouped_matmul(const PreparedStep& step, const BindContext& context);
Bound bind_conv(const PreparedStep& step, const BindContext& context);
Bound bind_conv_transpose(const PreparedStep& step, const BindContext& context);
// Depthwise convolution and pooling.
Bound bind_window(const PreparedStep& step, const BindContext& context);
Bound bind_attention(const PreparedStep& step, const BindContext& context);
Bound bind_gather(const PreparedStep& step, const BindContext& context);
Bound bind_pad(const PreparedStep& step, const BindContext& context);
bool takes_resize(const Graph& graph, const Node& node);
Bound bind_resize(const PreparedStep& step, const BindContext& context);
// Rnn, Gru and Lstm.
bool takes_recurrence(const Graph& graph, const Node& node);
Bound bind_recurrence(const PreparedStep& step, const BindContext& context);

}  // namespace npurt::cpu
