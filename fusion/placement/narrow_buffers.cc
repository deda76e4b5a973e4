// Lower precision as a matter of storage alone: no node changes, and loads and stores convert. So a fused
// kernel's arithmetic, its constants, and masks that come from integers all keep float32's range.
#include <algorithm>

#include "fusion/internal_ops.h"
#include "fusion/placement/half_products.h"
#include "fusion/planning.h"
#include "fusion/segments/cache_updates.h"

namespace npurt {
namespace {

int factors_of(const Planning& planning, const Step& step) {
  return step.on_device && step.node >= 0 ? planning.nodes[step.node].traits.factors : 0;
}

// A softmax's scores may be masked with numbers such as -1e9, and a row of infinities would give NaN.
bool may_read_scores(const dvm::Program& program) {
  return std::ranges::count(program.code, dvm::Opcode::kReduceMax, &dvm::Instruction::opcode) > 0;
}

// What callers, the host, or kernels that only move bytes touch keeps its dtype, and so do scores and masks.
std::vector<bool> find_free_buffers(const Planning& planning) {
  const Plan& plan = planning.plan;
  std::vector<bool> is_free;
  for (const Value& value : plan.graph.values)
    is_free.push_back(value.dtype == DType::kF32 && !value.constant);
  for (const Port& port : plan.graph.inputs) is_free[port.value] = false;
  for (const Port& port : plan.graph.outputs) is_free[port.value] = false;
  for (const PlannedNode& node : planning.nodes) {
    if (is_cache_update(node)) is_free[node.inputs[1]] = false;
  }
  for (const Step& step : plan.steps) {
    if (const int factors = factors_of(planning, step); factors > 0) {
      for (const Access& mask : std::span(step.inputs).subspan(factors)) {
        if (mask.buffer != kNoValue) is_free[mask.buffer] = false;
      }
    }
    const bool converts = step.on_device && step.program;
    if (converts && !may_read_scores(*step.program)) continue;
    for (const ValueId buffer : step.reads) is_free[buffer] = false;
    if (converts) continue;
    for (const ValueId buffer : step.writes) is_free[buffer] = false;
  }
  return is_free;
}

// Sums and variances are small and may be huge.
bool is_statistic(const dvm::Program& program, const dvm::Instruction& store) {
  return store.space == dvm::kRowSpace && program.spaces.size() > 1;
}

// So may what passes between the parts of one of the model's ops, such as the squares in a norm.
std::vector<bool> find_inner_buffers(const Planning& planning) {
  const auto computes = [](const PlannedNode& node) {
    return node.role != PlannedNode::Role::kView && node.role != PlannedNode::Role::kJoin &&
           node.op != &kCopyOp;
  };
  std::vector<bool> is_inner(planning.graph().values.size());
  for (const PlannedNode& node : planning.nodes) {
    if (!computes(node) || node.name.empty()) continue;
    for (const ValueId input : node.inputs) {
      const int producer = input == kNoValue ? -1 : planning.producer[planning.root[input]];
      if (producer >= 0 && computes(planning.nodes[producer]) && planning.nodes[producer].name == node.name)
        is_inner[planning.access[input].buffer] = true;
    }
  }
  return is_inner;
}

void narrow_half_factors(Planning& planning, const std::vector<bool>& is_free) {
  for (const Step& step : planning.plan.steps) {
    for (int factor = 0; factor < factors_of(planning, step); ++factor) {
      const PlannedNode& node = planning.nodes[step.node];
      const ValueId buffer = step.inputs[factor].buffer;
      const std::optional<DType> half = half_factor_dtype(node, factor);
      // Nothing is known of the rest of a buffer that the factor has been joined into.
      if (half && is_free[buffer] && buffer == planning.root[node.inputs[factor]])
        planning.plan.graph.values[buffer].dtype = *half;
    }
  }
}

}  // namespace

void narrow_buffers(Planning& planning) {
  const DType narrow = planning.target.storage_dtype();
  const std::vector<bool> is_free = find_free_buffers(planning);
  if (narrow == DType::kF32) return narrow_half_factors(planning, is_free);
  Plan& plan = planning.plan;
  const std::vector<bool> is_inner = find_inner_buffers(planning);
  const auto shrink = [&](ValueId buffer) {
    if (is_free[buffer]) plan.graph.values[buffer].dtype = narrow;
  };

  std::vector<bool> is_converted_weight(is_free.size());
  std::vector<bool> follows_product(is_free.size());
  for (const Step& step : plan.steps) {
    if (!step.program) continue;
    const int factors = factors_of(planning, step);
    for (int i = 0; i < factors; ++i) shrink(step.inputs[i].buffer);
    const bool follows = factors > 0 || std::any_of(step.reads.begin(), step.reads.end(),
                                                    [&](ValueId buffer) { return follows_product[buffer]; });
    // A library adds a weight only to a narrow result. Beside a wide one, such as scores, it may be a mask.
    const bool takes_narrow_addends =
        factors > 0 && std::ranges::all_of(step.writes, [&](ValueId buffer) { return is_free[buffer]; });
    for (const dvm::Instruction& instruction : step.program->code) {
      if (instruction.address < 0) continue;
      const ValueId buffer = step.program->addresses[instruction.address].buffer;
      if (instruction.opcode != dvm::Opcode::kStore) {
        if (takes_narrow_addends && is_converted_weight[buffer]) shrink(buffer);
        continue;
      }
      is_converted_weight[buffer] = step.stage == Stage::kOnce && step.is_conversion;
      if (!follows || is_statistic(*step.program, instruction)) continue;
      follows_product[buffer] = true;
      if (!is_inner[buffer]) shrink(buffer);
    }
  }
}

}  // namespace npurt
