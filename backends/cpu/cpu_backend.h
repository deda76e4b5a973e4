// The CPU: Highway kernels for the instruction set at hand, and each op's reference for the rest.
#pragma once

#include "backends/backend.h"
#include "base/isa.h"

namespace npurt::cpu {

class HalfProducts;

class CpuBackend : public Backend {
 public:
  explicit CpuBackend(Isa isa, std::shared_ptr<const HalfProducts> half_products = nullptr)
      : isa_(isa), half_products_(std::move(half_products)) {}

  bool runs_bytecode() const override { return true; }
  std::optional<KernelTraits> kernel_for(const Graph& graph, const Node& node) const override;
  WeightLayoutRule weight_layout_for(const OpDef& op) const override;
  bool can_fuse_producer(const Plan& plan, const Step& first, const Step& second) const override;
  std::unique_ptr<Kernel> prepare(const Plan& plan, const Step& step) const override;

 private:
  Isa isa_;
  std::shared_ptr<const HalfProducts> half_products_;
};

}  // namespace npurt::cpu
