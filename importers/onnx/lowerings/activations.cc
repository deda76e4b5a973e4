// Activation functions, composed from elementwise ops that the planner fuses again.
#include "importers/onnx/lowering.h"
#include "importers/onnx/lowerings/expectations.h"
#include "importers/onnx/scope.h"

namespace npurt::onnx {
namespace {

// Narrow floats are computed in float32, so that the result is rounded once.
template <ValueId (*kFormula)(Lowering&, ValueId)>
void lower_formula(Lowering& node) {
  const ValueId x = node.input(0);
  node.result(node.cast(kFormula(node, node.widen(x)), node.dtype(x)));
}

ValueId scaled(Lowering& node, ValueId x, double factor) {
  return factor == 1 ? x : node.with_scalar("Mul", x, factor);
}

ValueId where_negative(Lowering& node, ValueId x, ValueId replacement) {
  return node.add("Where", {node.with_scalar("Less", x, 0), replacement, x});
}

ValueId exp_minus_one(Lowering& node, ValueId x) { return node.with_scalar("Sub", node.add("Exp", {x}), 1); }

ValueId leaky_relu(Lowering& node, ValueId x) {
  return where_negative(node, x, scaled(node, x, node.real("alpha", 0.01F)));
}

ValueId elu(Lowering& node, ValueId x) {
  return where_negative(node, x, scaled(node, exp_minus_one(node, x), node.real("alpha", 1)));
}

ValueId selu(Lowering& node, ValueId x) {
  const ValueId tail = scaled(node, exp_minus_one(node, x), node.real("alpha", 1.67326324F));
  return scaled(node, where_negative(node, x, tail), node.real("gamma", 1.05070099F));
}

ValueId celu(Lowering& node, ValueId x) {
  const double alpha = node.real("alpha", 1);
  return where_negative(node, x, scaled(node, exp_minus_one(node, node.with_scalar("Div", x, alpha)), alpha));
}

ValueId ramp(Lowering& node, ValueId x, double slope, double offset) {
  const ValueId line = node.with_scalar("Add", scaled(node, x, slope), offset);
  return node.with_scalar("Min", node.with_scalar("Max", line, 0), 1);
}

ValueId hard_sigmoid(Lowering& node, ValueId x) {
  return ramp(node, x, node.real("alpha", 0.2F), node.real("beta", 0.5));
}

ValueId hard_swish(Lowering& node, ValueId x) { return node.add("Mul", {x, ramp(node, x, 1.0 / 6, 0.5)}); }

// max(x, 0) + log(1 + exp(-|x|)), which cannot overflow.
ValueId softplus(Lowering& node, ValueId x) {
  const ValueId small = node.add("Exp", {node.add("Neg", {node.add("Abs", {x})})});
  const ValueId sum = node.with_scalar("Add", small, 1);
  // What the sum rounded away is added back, as it is all of the result far below zero.
  const ValueId lost = node.add("Sub", {small, node.with_scalar("Sub", sum, 1)});
  const ValueId bend = node.add("Add", {node.add("Log", {sum}), lost});
  return node.add("Add", {node.with_scalar("Max", x, 0), bend});
}

ValueId mish(Lowering& node, ValueId x) {
  return node.add("Mul", {x, node.add("Tanh", {softplus(node, x)})});
}

ValueId softsign(Lowering& node, ValueId x) {
  return node.add("Div", {x, node.with_scalar("Add", node.add("Abs", {x}), 1)});
}

ValueId swish(Lowering& node, ValueId x) {
  const double alpha = node.real("alpha", 1);
  if (alpha == 1) return node.add("Silu", {x});
  return node.add("Mul", {x, node.add("Sigmoid", {scaled(node, x, alpha)})});
}

ValueId thresholded_relu(Lowering& node, ValueId x) {
  return node.add("Where",
                  {node.with_scalar("Greater", x, node.real("alpha", 1)), x, node.scalar_like(x, 0)});
}

ValueId shrink(Lowering& node, ValueId input) {
  const ValueId x = is_float(node.dtype(input)) ? input : node.cast(input, DType::kF64);
  const double limit = node.real("lambd", 0.5);
  const double bias = node.real("bias", 0);
  const ValueId rest = node.add("Where", {node.with_scalar("Greater", x, limit),
                                          node.with_scalar("Sub", x, bias), node.scalar_like(x, 0)});
  return node.add("Where", {node.with_scalar("Less", x, -limit), node.with_scalar("Add", x, bias), rest});
}

void lower_relu(Lowering& node) { node.result(node.with_scalar("Max", node.input(0), 0)); }

void lower_prelu(Lowering& node) {
  if (node.opset() < 7) {
    node.refuse(
        "its slope broadcasts differently before opset 7; move the model on with onnx.version_converter");
  }
  const ValueId x = node.input(0);
  node.result(where_negative(node, x, node.add("Mul", {x, node.input(1)})));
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

void lower_gelu(Lowering& node) {
  const std::string form = node.text("approximate", "none");
  node.require(form == "none" || form == "tanh", "there is no approximation '{}'", form);
  node.result(node.add(form == "tanh" ? "GeluTanh" : "Gelu", node.inputs()));
}

}  // namespace

std::vector<LoweringDef> activation_lowerings() {
  return {
      {"Celu", "alpha", lower_formula<celu>},
      {"Clip", "min max", lower_clip},
      {"Elu", "alpha", lower_formula<elu>},
      {"Gelu", "approximate", lower_gelu},
      {"HardSigmoid", "alpha beta", lower_formula<hard_sigmoid>},
      {"HardSwish", "", lower_formula<hard_swish>},
      {"LeakyRelu", "alpha", lower_formula<leaky_relu>},
      {"Mish", "", lower_formula<mish>},
      {"PRelu", "", lower_prelu},
      {"Relu", "", lower_relu},
      {"Selu", "alpha gamma", lower_formula<selu>},
      {"Shrink", "bias lambd", lower_formula<shrink>},
      {"Softplus", "", lower_formula<softplus>},
      {"Softsign", "", lower_formula<softsign>},
      {"Swish", "alpha", lower_formula<swish>},
      {"ThresholdedRelu", "alpha", lower_formula<thresholded_relu>},
  };
}

}  // namespace npurt::onnx
