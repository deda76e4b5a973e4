// A device, with the CPU standing in for the ops that it lacks.
#pragma once

#include <mutex>
#include <set>
#include <string>

#include "backends/cpu/cpu_backend.h"
#include "backends/device.h"
#include "base/log.h"

namespace npurt {

class FallbackBackend : public Backend {
 public:
  FallbackBackend(std::unique_ptr<Device> device, bool strict, Log log);

  bool runs_bytecode() const override { return true; }
  bool has_own_memory() const override { return true; }
  DType storage_dtype() const override { return device_->storage_dtype(); }
  const Device* device() const override { return device_.get(); }
  std::optional<KernelTraits> kernel_for(const Graph& graph, const Node& node) const override;
  std::string refusal(const Graph& graph, const Node& node) const override;

  // A fallback is refused, or logged once for each op.
  std::unique_ptr<Kernel> prepare(const Plan& plan, const Step& step) const override;

 private:
  void report_fallback(const Node& node, const std::string& reason) const;

  std::unique_ptr<Device> device_;
  cpu::CpuBackend host_;
  bool strict_;
  Log log_;

  // Sessions plan further variants on their own threads.
  mutable std::mutex mutex_;
  mutable std::set<std::string_view> reported_;
};

}  // namespace npurt
