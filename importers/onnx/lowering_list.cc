// The ONNX ops that can be imported. Each file in lowerings/ offers its own through one function.
#include <algorithm>

#include "importers/onnx/lowering.h"

namespace npurt::onnx {

// Tensor ops.
std::vector<LoweringDef> activation_lowerings();
std::vector<LoweringDef> arithmetic_lowerings();
std::vector<LoweringDef> control_flow_lowerings();
std::vector<LoweringDef> indexing_lowerings();
std::vector<LoweringDef> reduction_lowerings();
std::vector<LoweringDef> sampling_lowerings();
std::vector<LoweringDef> sequence_lowerings();
std::vector<LoweringDef> shape_lowerings();

// Neural-network ops.

namespace {

using Family = std::vector<LoweringDef> (*)();

std::vector<Family> families() {
  return {
      // Tensor ops.
      activation_lowerings, arithmetic_lowerings, control_flow_lowerings, indexing_lowerings,
      reduction_lowerings,  sampling_lowerings,   sequence_lowerings,     shape_lowerings,

      // Neural-network ops.
  };
}

std::pair<std::string_view, std::string_view> key(const LoweringDef& def) { return {def.domain, def.op}; }

std::vector<LoweringDef> sorted_lowerings() {
  std::vector<LoweringDef> lowerings;
  for (const Family family : families()) {
    for (const LoweringDef& def : family()) lowerings.push_back(def);
  }
  std::ranges::sort(lowerings, {}, key);
  return lowerings;
}

}  // namespace

std::span<const LoweringDef> all_lowerings() {
  static const std::vector<LoweringDef> lowerings = sorted_lowerings();
  return lowerings;
}

const LoweringDef* find_lowering(std::string_view domain, std::string_view op) {
  const std::span<const LoweringDef> lowerings = all_lowerings();
  const auto place = std::ranges::lower_bound(lowerings, std::pair(domain, op), {}, key);
  return place != lowerings.end() && key(*place) == std::pair(domain, op) ? &*place : nullptr;
}

}  // namespace npurt::onnx
