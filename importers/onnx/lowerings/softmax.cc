// Softmax and its kin, and the losses built on them.
#include "graph/compose/softmax.h"

#include "importers/onnx/lowering.h"
#include "importers/onnx/lowerings/expectations.h"

namespace npurt::onnx {
namespace {

// Before opset 13, all the axes from `axis` on count as one.
template <ValueId (*kCompose)(Composer&, ValueId, int64_t)>
void lower_along_axis(Lowering& node) {
  const ValueId x = node.input(0);
  const int64_t axis = node.integer("axis", node.opset() < 13 ? 1 : -1);
  if (node.opset() >= 13 || axis == node.known_rank(x).value_or(0) - 1 || axis == -1) {
    return node.result(kCompose(node, x, axis));
  }
  node.result(node.reshape(kCompose(node, node.add("Flatten", {x}, {{"axis", axis}}), 1), node.shape(x)));
}

ValueId likelihood_loss(Lowering& node, ValueId log_probabilities) {
  const ValueId x = node.widen(log_probabilities);
  const ValueId given =
      node.cast(shaped_input(node, 1, "the labels", {node.size_list(x, 0), node.shape(x, 2)}), DType::kI64);
  const ValueId ignored = node.has_attribute("ignore_index")
                              ? node.add("Equal", {given, node.index(node.integer("ignore_index"))})
                              : kNoValue;
  const auto unless_ignored = [&](ValueId value) {
    return ignored == kNoValue ? value : node.add("Where", {ignored, node.scalar_like(value, 0), value});
  };
  const ValueId labels = unless_ignored(given);
  const ValueId picked =
      node.squeeze(node.add("GatherElements", {x, node.unsqueeze(labels, {1})}, {{"axis", int64_t{1}}}), {1});
  const ValueId weights =
      node.has(2)
          ? node.add("Gather",
                     {node.widen(shaped_input(node, 2, "the weights", {node.size_list(x, 1)})), labels})
          : node.add("Expand", {node.scalar_like(x, 1), node.shape(labels)});
  ValueId loss = unless_ignored(node.add("Mul", {node.add("Neg", {picked}), weights}));

  const std::string reduction = node.text("reduction", "mean");
  node.require(reduction == "none" || reduction == "sum" || reduction == "mean",
               "reduction '{}' is none of none, sum, mean", reduction);
  if (reduction != "none") loss = node.reduce("ReduceSum", loss, {}, false);
  if (reduction == "mean")
    loss = node.add("Div", {loss, node.reduce("ReduceSum", unless_ignored(weights), {}, false)});
  return node.cast(loss, node.dtype(node.input(0)));
}

void lower_likelihood_loss(Lowering& node) { node.result(likelihood_loss(node, node.input(0))); }

void lower_cross_entropy_loss(Lowering& node) {
  const ValueId log_probabilities = compose::log_softmax(node, node.input(0), 1);
  node.result(likelihood_loss(node, log_probabilities));
  node.set_output(1, log_probabilities);
}

}  // namespace

std::vector<LoweringDef> softmax_lowerings() {
  return {
      {"Hardmax", "axis", lower_along_axis<compose::hardmax>},
      {"LogSoftmax", "axis", lower_along_axis<compose::log_softmax>},
      {"NegativeLogLikelihoodLoss", "ignore_index reduction", lower_likelihood_loss},
      {"Softmax", "axis", lower_along_axis<compose::softmax>},
      {"SoftmaxCrossEntropyLoss", "ignore_index reduction", lower_cross_entropy_loss},
  };
}

}  // namespace npurt::onnx
