// ONNX Runtime's forms of GELU.
#include "importers/onnx/lowering.h"

namespace npurt::onnx {
namespace {

void lower_biased_gelu(Lowering& node) {
  const ValueId x = node.has(1) ? node.add("Add", {node.input(0), node.input(1)}) : node.input(0);
  node.result(node.add(node.op() == "FastGelu" ? "GeluTanh" : "Gelu", {x}));
}

void lower_quick_gelu(Lowering& node) {
  const ValueId x = node.input(0);
  const double alpha = node.real("alpha", 1.702F);
  if (alpha == 1) return node.result(node.add("Silu", {x}));
  node.result(node.add("Mul", {x, node.add("Sigmoid", {node.with_scalar("Mul", x, alpha)})}));
}

}  // namespace

std::vector<LoweringDef> microsoft_gelu_lowerings() {
  return {
      {"BiasGelu", "", lower_biased_gelu, "", kMicrosoftDomain},
      {"FastGelu", "", lower_biased_gelu, "", kMicrosoftDomain},
      {"Gelu", "", lower_directly, "", kMicrosoftDomain},
      {"QuickGelu", "alpha", lower_quick_gelu, "", kMicrosoftDomain},
  };
}

}  // namespace npurt::onnx
