// ONNX Runtime's forms of GELU.
#include "graph/compose/activations.h"
#include "importers/onnx/lowering.h"
#include "importers/onnx/lowerings/expectations.h"

namespace npurt::onnx {
namespace {

void lower_biased_gelu(Lowering& node) {
  ValueId x = node.input(0);
  if (node.has(1) || node.op() == "BiasGelu")
    x = node.add("Add", {x, shaped_input(node, 1, "the bias", {node.size_list(x, -1)})});
  node.result(node.add(node.op() == "FastGelu" ? "GeluTanh" : "Gelu", {x}));
}

void lower_quick_gelu(Lowering& node) {
  node.result(compose::swish(node, node.input(0), node.real("alpha", 1.702F)));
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
