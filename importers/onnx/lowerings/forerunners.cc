// Ops that tools wrote, in com.microsoft or as experiments, before ONNX had a way to say the same.
#include "graph/compose/activations.h"
#include "importers/onnx/lowering.h"
#include "importers/onnx/lowerings/expectations.h"

namespace npurt::onnx {
namespace {

// As the standard op of that name was at first.
template <int kOpset>
void lower_as_in_opset(Lowering& node) {
  node.set_outputs(node.lower_as(node.op(), node.inputs(), {}, kOpset));
}

void lower_transpose_matmul(Lowering& node) {
  node.set_outputs(node.lower_as("FusedMatMul", node.inputs(), kMicrosoftDomain));
}

void lower_expand_dims(Lowering& node) {
  node.result(
      node.add("Unsqueeze", {node.input(0), node.reshape_to(node.cast(node.input(1), DType::kI64), {1})}));
}

// The distances between the rows of two matrices. Their differences never reach memory.
void lower_distances(Lowering& node) {
  const std::string metric = node.text("metric", "sqeuclidean");
  if (metric != "euclidean" && metric != "sqeuclidean")
    node.refuse("the metric '{}' is not supported", metric);
  const ValueId a = expect_rank(node, node.input(0), "A", 2);
  const ValueId b = shaped_input(node, 1, "B", {any_size(node), node.size_list(a, 1)});
  const ValueId gaps = node.add("Sub", {node.unsqueeze(a, {1}), b});
  const ValueId squares = node.reduce("ReduceSum", node.add("Mul", {gaps, gaps}), {2}, false);
  node.result(metric == "euclidean" ? node.add("Sqrt", {squares}) : squares);
}

void lower_scale(Lowering& node) {
  node.result(node.with_scalar("Mul", node.input(0), node.real("scale", 1)));
}

// alpha f(beta x)
void lower_stretched(Lowering& node) {
  const ValueId x = node.with_scalar("Mul", node.input(0), node.real("beta"));
  const ValueId y = node.op() == "ScaledTanh" ? node.add("Tanh", {x}) : compose::softplus(node, x);
  node.result(node.with_scalar("Mul", y, node.real("alpha")));
}

// Its inputs are those that Slice has had since opset 10.
void lower_dynamic_slice(Lowering& node) { node.result(node.add("Slice", node.inputs())); }

}  // namespace

std::vector<LoweringDef> forerunner_lowerings() {
  return {
      {"DynamicSlice", "", lower_dynamic_slice},
      {"ParametricSoftplus", "alpha beta", lower_stretched},
      {"Scale", "scale", lower_scale},
      {"ScaledTanh", "alpha beta", lower_stretched},
      {"CDist", "metric", lower_distances, "", kMicrosoftDomain},
      {"ExpandDims", "", lower_expand_dims, "", kMicrosoftDomain},
      {"GatherND", "", lower_as_in_opset<11>, "", kMicrosoftDomain},
      {"GridSample", "align_corners mode padding_mode", lower_as_in_opset<16>, "", kMicrosoftDomain},
      {"TransposeMatMul", "alpha transA transB", lower_transpose_matmul, "", kMicrosoftDomain},
      {"Trilu", "upper", lower_as_in_opset<14>, "", kMicrosoftDomain},
  };
}

}  // namespace npurt::onnx
