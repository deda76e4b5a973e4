#include "backends/fallback_backend.h"

#include "graph/op_def.h"

namespace npurt {

FallbackBackend::FallbackBackend(std::unique_ptr<Device> device, bool strict, Log log)
    : device_(std::move(device)), host_(default_isa()), strict_(strict), log_(std::move(log)) {
  if (log_)
    log_(LogLevel::kInfo, fmt::format("the device '{}' is {}", device_->name, device_->description()));
}

std::optional<KernelTraits> FallbackBackend::kernel_for(const Graph& graph, const Node& node) const {
  std::optional<KernelTraits> traits = device_->kernel_for(graph, node);
  if (!traits) return host_.kernel_for(graph, node);
  traits->on_device = true;
  return traits;
}

std::string FallbackBackend::refusal(const Graph& graph, const Node& node) const {
  std::string detail = device_->refusal(graph, node);
  if (detail.empty() && node.input(0) != kNoValue)
    detail = fmt::format("on {}", dtype_name(graph.dtype(node.inputs[0])));
  return fmt::format("the device '{}' has no {}{}{}", device_->name, node.op->name, detail.empty() ? "" : " ",
                     detail);
}

std::unique_ptr<Kernel> FallbackBackend::prepare(const Plan& plan, const Step& step) const {
  if (step.on_device) return device_->prepare(plan, step);
  if (step.is_fallback) report_fallback(plan.graph.nodes[step.node], step.reason);
  return host_.prepare(plan, step);
}

void FallbackBackend::report_fallback(const Node& node, const std::string& reason) const {
  if (strict_) {
    fail(ErrorCode::kUnsupported, "{} would run on the CPU, which strict mode forbids: {}", node_label(node),
         reason);
  }
  {
    const std::lock_guard lock(mutex_);
    if (!log_ || !reported_.insert(node.op->name).second) return;
  }
  log_(LogLevel::kWarning,
       fmt::format("{} runs on the CPU, first at {}: {}", node.op->name, node_label(node), reason));
}

}  // namespace npurt
