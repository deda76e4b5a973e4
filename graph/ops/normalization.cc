// Softmax along one axis; LayerNorm and RmsNorm, without scale or bias, over the axes from one on.
// resolved = [axis].
#include <cmath>
#include <numeric>

#include "formats/element.h"
#include "graph/ops/doubles.h"
#include "graph/ops/operand_checks.h"

namespace npurt {
namespace {

void normalization_rule(RuleContext& context) {
  require_floats(context, {0});
  context.set_dims(0, context.dims(0));
  context.set_resolved({context.wrap_axis(context.attributes().integer("axis"), context.rank(0))});
}

void softmax_reference(const ReferenceArgs& args) {
  const Shape& sizes = args.inputs[0].shape;
  const int64_t length = sizes[args.resolved[0]];
  const int64_t inner = dense_strides(sizes)[args.resolved[0]];
  std::vector<double> values = to_doubles(args.inputs[0]);
  for (int64_t first = 0; first < std::ssize(values); first += length * inner) {
    for (int64_t i = 0; i < inner; ++i) softmax(&values[first + i], length, inner);
  }
  store_doubles(args.outputs[0], values);
}

void normalize(const ReferenceArgs& args, bool centred) {
  const int64_t length = element_count(std::span(args.inputs[0].shape).subspan(args.resolved[0]));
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
       .defaults = {{"axis", int64_t{-1}}},
       .rule = normalization_rule,
       .reference = softmax_reference},
      {.name = "LayerNorm",
       .defaults = {{"axis", int64_t{-1}}, {"epsilon", 1e-5}},
       .rule = normalization_rule,
       .reference = layer_norm_reference},
      {.name = "RmsNorm",
       .defaults = {{"axis", int64_t{-1}}, {"epsilon", 1e-5}},
       .rule = normalization_rule,
       .reference = rms_norm_reference},
  };
}

}  // namespace npurt
