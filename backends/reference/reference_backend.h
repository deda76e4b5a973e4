// Runs each node through its op's reference, on plain tensors and one thread: the oracle for other devices.
#pragma once

#include "backends/backend.h"

namespace npurt {

class ReferenceBackend : public Backend {
 public:
  bool runs_bytecode() const override { return false; }
  std::optional<KernelTraits> kernel_for(const Graph& /*graph*/, const Node& /*node*/) const override {
    return std::nullopt;
  }
  std::unique_ptr<Kernel> prepare(const Plan& plan, const Step& step) const override;
};

}  // namespace npurt
