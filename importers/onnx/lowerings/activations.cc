// Activation functions.
#include "graph/compose/activations.h"

#include "importers/onnx/lowering.h"
#include "importers/onnx/lowerings/expectations.h"
#include "importers/onnx/scope.h"

namespace npurt::onnx {
namespace {

// Narrow floats are computed in float32, so that the result is rounded once.
template <auto kFormula>
void lower_formula(Lowering& node) {
  const ValueId x = node.input(0);
  node.result(node.cast(kFormula(node, node.widen(x)), node.dtype(x)));
}

ValueId leaky_relu_of(Lowering& node, ValueId x) {
  return compose::leaky_relu(node, x, node.scalar_like(x, node.real("alpha", 0.01F)));
}

ValueId elu_of(Lowering& node, ValueId x) {
  return compose::elu(node, x, node.scalar_like(x, node.real("alpha", 1)), kNoValue, kNoValue);
}

ValueId selu_of(Lowering& node, ValueId x) {
  const ValueId alpha = node.scalar_like(x, node.real("alpha", 1.67326324F));
  return compose::elu(node, x, alpha, node.scalar_like(x, node.real("gamma", 1.05070099F)), kNoValue);
}

ValueId celu_of(Lowering& node, ValueId x) {
  const ValueId alpha = node.scalar_like(x, node.real("alpha", 1));
  return compose::elu(node, x, alpha, kNoValue, node.scalar_like(x, 1 / node.real("alpha", 1)));
}

ValueId hard_sigmoid_of(Lowering& node, ValueId x) {
  return compose::hard_sigmoid(node, x, node.real("alpha", 0.2F), node.real("beta", 0.5));
}

ValueId swish_of(Lowering& node, ValueId x) { return compose::swish(node, x, node.real("alpha", 1)); }

ValueId thresholded_relu_of(Lowering& node, ValueId x) {
  return compose::thresholded_relu(node, x, node.real("alpha", 1));
}

ValueId shrink_of(Lowering& node, ValueId x) {
  return compose::shrink(node, is_float(node.dtype(x)) ? x : node.cast(x, DType::kF64),
                         node.real("lambd", 0.5), node.real("bias", 0));
}

void lower_relu(Lowering& node) { node.result(node.with_scalar("Max", node.input(0), 0)); }

void lower_prelu(Lowering& node) {
  if (node.opset() < 7) {
    node.refuse(
        "its slope broadcasts differently before opset 7; move the model on with onnx.version_converter");
  }
  const ValueId x = node.input(0);
  node.result(compose::leaky_relu(node, x, node.input(1)));
}

// Clip's bound where it is left out is the end of the dtype's finite range, on the side of `sign`.
ValueId clip_infinities(Lowering& node, std::string_view op, ValueId x, double sign) {
  const DType dtype = node.dtype(x);
  if (!is_float(dtype)) return x;
  if (dtype == DType::kF16) {
    const ValueId y = node.with_scalar(op, x, sign * 65504);
    node.scope().draft().note_float16_limit(y, Float16Limit::kDefaultBound);
    return y;
  }
  double largest = dtype == DType::kBF16 ? 0x1.FEp127 : std::numeric_limits<float>::max();
  if (dtype == DType::kF64 && node.opset() >= 11) largest = std::numeric_limits<double>::max();
  return node.with_scalar(op, x, sign * largest);
}

// The bounds are attributes before opset 11.
void lower_clip(Lowering& node) {
  ValueId x = node.input(0);
  const auto bound = [&](std::string_view op, std::string_view name, int input, double sign) {
    if (node.has(input)) {
      x = node.add(op, {x, scalar_input(node, input, name)});
    } else {
      x = node.has_attribute(name) ? node.with_scalar(op, x, node.real(name))
                                   : clip_infinities(node, op, x, sign);
    }
  };
  bound("Max", "min", 1, -1);
  bound("Min", "max", 2, 1);
  node.result(x);
}

ValueId gelu_of(Lowering& node, ValueId x) {
  const std::string form = node.text("approximate", "none");
  node.require(form == "none" || form == "tanh", "there is no approximation '{}'", form);
  return node.add(form == "tanh" ? "GeluTanh" : "Gelu", {x});
}

void lower_gelu(Lowering& node) { node.result(gelu_of(node, node.input(0))); }

template <auto kFormula>
void lower_gated(Lowering& node) {
  const ValueId gate = node.input(0);
  const ValueId values = node.widen(shaped_input(node, 1, "B", {node.shape(gate)}));
  node.result(node.cast(node.add("Mul", {kFormula(node, node.widen(gate)), values}), node.dtype(gate)));
}

}  // namespace

std::vector<LoweringDef> activation_lowerings() {
  return {
      {"Celu", "alpha", lower_formula<celu_of>},
      {"Clip", "min max", lower_clip},
      {"Elu", "alpha", lower_formula<elu_of>},
      {"Expm1"},
      {"GeGLU", "approximate", lower_gated<gelu_of>},
      {"Gelu", "approximate", lower_gelu},
      {"HardSigmoid", "alpha beta", lower_formula<hard_sigmoid_of>},
      {"HardSwish", "", lower_formula<compose::hard_swish>},
      {"LeakyRelu", "alpha", lower_formula<leaky_relu_of>},
      {"Log1p"},
      {"Mish", "", lower_formula<compose::mish>},
      {"PRelu", "", lower_prelu},
      {"Relu", "", lower_relu},
      {"Selu", "alpha gamma", lower_formula<selu_of>},
      {"Shrink", "bias lambd", lower_formula<shrink_of>},
      {"Softplus", "", lower_formula<compose::softplus>},
      {"Softsign", "", lower_formula<compose::softsign>},
      {"SwiGLU", "alpha", lower_gated<swish_of>},
      {"Swish", "alpha", lower_formula<swish_of>},
      {"ThresholdedRelu", "alpha", lower_formula<thresholded_relu_of>},
  };
}

}  // namespace npurt::onnx
