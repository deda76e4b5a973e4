// Softmax along one axis; LayerNorm and RmsNorm, without scale or bias, over the axes from one on.
#include <cmath>
#include <numeric>

#include "formats/element.h"
#include "graph/ops/doubles.h"
#include "graph/ops/operand_checks.h"

namespace npurt {
namespace {

// Returns the axis.
int check_normalization(RuleContext& context) {
  require_floats(context, {0});
  context.set_dims(0, context.dims(0));
  return context.wrap_axis(context.attributes().integer("axis"), context.rank(0));
}

void softmax_rule(RuleContext& context) {
  context.set_parameters(ReducedAxes{{check_normalization(context)}});
}

void norm_rule(RuleContext& context) {
  Shape axes;
  for (int axis = check_normalization(context); axis < context.rank(0); ++axis) axes.push_back(axis);
  context.set_parameters(ReducedAxes{std::move(axes)});
}

int64_t first_reduced_axis(const ReferenceArgs& args) { return args.parameters.as<ReducedAxes>().axes[0]; }

// The squares of a normalised row add up to no more than its length.
double norm_bound(const BoundArgs& args) {
  const auto* reduced = args.node.parameters.find<ReducedAxes>();
  if (reduced == nullptr || args.node.attributes.real("epsilon") < 0) return kUnbounded;
  const Dim length = product(std::span(args.graph.dims(args.node.inputs[0])).subspan(reduced->axes[0]));
  return length.is_constant() ? std::sqrt(static_cast<double>(length.constant())) : kUnbounded;
}

void softmax_reference(const ReferenceArgs& args) {
  const Shape& sizes = args.inputs[0].shape;
  const int64_t length = sizes[first_reduced_axis(args)];
  const int64_t inner = dense_strides(sizes)[first_reduced_axis(args)];
  std::vector<double> values = to_doubles(args.inputs[0]);
  for (int64_t first = 0; first < std::ssize(values); first += length * inner) {
    for (int64_t i = 0; i < inner; ++i) softmax(&values[first + i], length, inner);
  }
  store_doubles(args.outputs[0], values);
}

void normalize(const ReferenceArgs& args, bool centred) {
  const int64_t length = element_count(std::span(args.inputs[0].shape).subspan(first_reduced_axis(args)));
  const auto count = static_cast<double>(length);
  const double epsilon = args.attributes.real("epsilon");
  std::vector<double> values = to_doubles(args.inputs[0]);
  for (int64_t first = 0; first < std::ssize(values); first += length) {
    const std::span<double> row(&values[first], length);
    const double mean = centred ? std::accumulate(row.begin(), row.end(), 0.0) / count : 0;
    double squares = 0;
    for (const double value : row) squares += (value - mean) * (value - mean);
    const double deviation = std::sqrt(squares / count + epsilon);
    for (double& value : row) value = (value - mean) / deviation;
  }
  store_doubles(args.outputs[0], values);
}

void layer_norm_reference(const ReferenceArgs& args) { normalize(args, true); }
void rms_norm_reference(const ReferenceArgs& args) { normalize(args, false); }

}  // namespace

std::vector<OpDef> normalization_ops() {
  return {
      {.name = "Softmax",
       .kind = OpKind::kSoftmax,
       .defaults = {{"axis", int64_t{-1}}},
       .rule = softmax_rule,
       .reference = softmax_reference,
       .bound = bound_by_one},
      {.name = "LayerNorm",
       .kind = OpKind::kLayerNorm,
       .defaults = {{"axis", int64_t{-1}}, {"epsilon", 1e-5}},
       .rule = norm_rule,
       .reference = layer_norm_reference,
       .bound = norm_bound},
      {.name = "RmsNorm",
       .kind = OpKind::kRmsNorm,
       .defaults = {{"axis", int64_t{-1}}, {"epsilon", 1e-5}},
       .rule = norm_rule,
       .reference = rms_norm_reference,
       .bound = norm_bound},
  };
}

}  // namespace npurt
