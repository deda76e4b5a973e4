#include "runtime/report/describe_step.h"

#include <algorithm>

#include "fusion/internal_ops.h"
#include "graph/op_def.h"
#include "runtime/model.h"

namespace npurt {
namespace {

std::string buffer_text(const Variant& variant, ValueId buffer, const Shape* symbols) {
  const Plan& plan = variant.plan;
  const Value& value = plan.graph.values[buffer];
  const Dims& dims = plan.base_dims(buffer);
  const auto blocking = plan.blocked.find(buffer);
  return fmt::format(
      "{}: {} {} {}", value.name.empty() ? fmt::format("#{}", buffer) : value.name, dtype_name(value.dtype),
      symbols != nullptr ? shape_text(evaluate(dims, *symbols)) : dims_text(dims, variant.symbol_names),
      blocking == plan.blocked.end() ? "ND" : blocking->second.name);
}

bool has_left_device(const Variant& variant, const Step& step) {
  return variant.device != nullptr && !step.on_device;
}

std::string device_of(const Variant& variant, const Step& step) {
  return std::string(has_left_device(variant, step) ? "cpu" : variant.device_name);
}

bool only_moves_data(const Node& node) {
  return node.op->is_view() || node.op == &kCopyOp || node.op == &kConvertOp || node.op == &kContentsOp;
}

std::string guard_text(const Guard& guard, std::span<const std::string> names) {
  const char* test =
      guard.test == Guard::Test::kZero ? "=" : (guard.test == Guard::Test::kNonZero ? "!=" : ">=");
  // The constant goes to the right, and "-s+512 >= 0" turns round to "s <= 512".
  const bool is_negated = guard.value.text(names).starts_with('-');
  const Dim value = guard.value * (is_negated ? -1 : 1);
  const int64_t constant = value.constant();
  return fmt::format("{} {} {}", (value - constant).text(names),
                     is_negated && guard.test == Guard::Test::kNonNegative ? "<=" : test, -constant);
}

}  // namespace

KernelReport describe_step(const Variant& variant, const Step& step, const Shape* symbols) {
  const Graph& graph = variant.plan.graph;
  KernelReport report{.kernel = step.producer ? fmt::format("{}+{}", step.producer->kernel, step.kernel)
                                              : std::string(step.kernel),
                      .reason = step.reason,
                      .device = device_of(variant, step),
                      .is_fallback = step.is_fallback,
                      .is_reference = step.kind == Step::Kind::kReference,
                      .is_conversion = step.is_conversion,
                      .at_bind = step.stage != Stage::kRun,
                      .launch = step.launch};
  for (const int index : step.nodes) {
    const Node& node = graph.nodes[index];
    report.ops.emplace_back(node.op->name);
    if (!node.op->is_view()) report.pattern.append(report.pattern.empty() ? "" : " ").append(node.op->name);
    if (!node.name.empty() &&
        std::find(report.nodes.begin(), report.nodes.end(), node.name) == report.nodes.end()) {
      report.nodes.push_back(node.name);
    }
  }
  // An append touches only the new entries of its cache.
  const bool is_append = step.node >= 0 && graph.nodes[step.node].op == &kAppendOp;
  const std::vector<ValueId> entries(is_append ? 1 : 0,
                                     is_append ? graph.nodes[step.node].inputs[1] : kNoValue);
  const std::vector<ValueId>& reads = is_append ? entries : step.reads;
  const std::vector<ValueId>& writes = is_append ? entries : step.writes;
  for (const ValueId buffer : writes) report.outputs.push_back(buffer_text(variant, buffer, symbols));
  if (step.producer) report.bytecode = dvm::disassemble(*step.producer->program, graph, variant.symbol_names);
  if (step.program) report.bytecode += dvm::disassemble(*step.program, graph, variant.symbol_names);
  if (symbols == nullptr) return report;
  for (const std::vector<ValueId>* buffers : {&reads, &writes}) {
    for (const ValueId buffer : *buffers)
      report.bytes += byte_size(graph.dtype(buffer), product(graph.dims(buffer)).evaluate(*symbols));
  }
  return report;
}

PlanReport report_plan(const Model& model) {
  const std::shared_ptr<const Variant>& variant = model.planner().planned_ahead();
  if (!variant) return {.deferred = model.planner().why_not_planned()};
  PlanReport report;
  for (const Step& step : variant->plan.steps)
    report.kernels.push_back(describe_step(*variant, step, nullptr));
  for (const Guard& guard : variant->guards)
    report.guards.push_back(guard_text(guard, variant->symbol_names));
  report.deferred = variant->ports.reason;
  return report;
}

std::vector<Placement> report_placements(const Model& model) {
  const std::shared_ptr<const Variant>& variant = model.planner().planned_ahead();
  std::vector<Placement> placements;
  if (!variant) return placements;
  for (const Step& step : variant->plan.steps) {
    for (const int index : step.nodes) {
      const Node& node = variant->plan.graph.nodes[index];
      const bool is_fallback = step.is_fallback && index == step.node;
      if (only_moves_data(node) && !is_fallback) continue;
      const bool follows = step.is_fallback && !is_fallback;
      placements.push_back({node.name, std::string(node.op->name), device_of(*variant, step),
                            follows ? "it is fused with an op that falls back"
                                    : (has_left_device(*variant, step) ? step.reason : ""),
                            is_fallback});
    }
  }
  return placements;
}

}  // namespace npurt
