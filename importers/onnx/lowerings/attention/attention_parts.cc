#include "importers/onnx/lowerings/attention/attention_parts.h"

namespace npurt::onnx {

std::optional<double> nonzero_scale(const Lowering& node) {
  return node.real("scale", 0) == 0 ? std::nullopt : std::optional(node.real("scale"));
}

bool has_merged_heads(Lowering& node, std::string_view heads_attribute) {
  const int rank = node.known_rank(node.input(0)).value_or(node.integer(heads_attribute, 0) > 0 ? 3 : 4);
  node.require(rank == 3 || rank == 4, "input 0 must have rank 3 or 4, not {}", rank);
  return rank == 3;
}

}  // namespace npurt::onnx
