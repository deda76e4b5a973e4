#include "graph/compose/norms.h"

#include "graph/compose/along_axes.h"

namespace npurt::compose {
namespace {

ValueId square(Composer& graph, ValueId x) { return graph.add("Mul", {x, x}); }

ValueId deviation(Composer& graph, ValueId variance, double epsilon) {
  return graph.add("Sqrt", {graph.with_scalar("Add", variance, epsilon)});
}

}  // namespace

Moments moments(Composer& graph, ValueId x, ValueId axes, bool centred) {
  const ValueId mean = graph.add("ReduceMean", {x, axes});
  const ValueId deviations = centred ? graph.add("Sub", {x, mean}) : x;
  return {mean, graph.add("ReduceMean", {square(graph, deviations), axes})};
}

ValueId normalize(Composer& graph, const Norm& norm, ValueId x, ValueId scale, ValueId bias) {
  ValueId y = graph.add(norm.centred ? "LayerNorm" : "RmsNorm", {x},
                        {{"axis", norm.axis}, {"epsilon", norm.epsilon}});
  if (scale != kNoValue) y = graph.scaled(graph.cast(y, graph.dtype(scale)), scale);
  return graph.shifted(y, bias);
}

NormStatistics norm_statistics(Composer& graph, const Norm& norm, ValueId x) {
  const ValueId wide = graph.widen(x);
  const Moments found = moments(graph, wide, axes_from(graph, x, norm.axis), norm.centred);
  return {found.mean, graph.add("Reciprocal", {deviation(graph, found.variance, norm.epsilon)})};
}

ValueId scale_channels(Composer& graph, ValueId x, ValueId scale, ValueId bias) {
  const auto aligned = [&](ValueId vector) {
    return vector == kNoValue ? kNoValue : along_axis(graph, vector, x, 1);
  };
  const ValueId scaled = graph.scaled(x, aligned(scale));
  return graph.shifted(scaled, aligned(bias));
}

ValueId instance_norm(Composer& graph, ValueId x, double epsilon, ValueId scale, ValueId bias) {
  const Norm norm{.centred = true, .axis = 2, .epsilon = epsilon};
  return scale_channels(graph, normalize(graph, norm, x, kNoValue, kNoValue), scale, bias);
}

ValueId split_groups(Composer& graph, ValueId x, int64_t groups) {
  graph.require(groups > 0, "num_groups must be positive");
  const ValueId channels = graph.add("Div", {graph.size_list(x, 1), graph.index(groups)});
  return graph.reshape(
      x, graph.concat({graph.size_list(x, 0), graph.list({groups}), channels, graph.shape(x, 2)}));
}

ValueId group_norm(Composer& graph, ValueId x, int64_t groups, double epsilon, ValueId scale, ValueId bias) {
  const ValueId y = instance_norm(graph, split_groups(graph, x, groups), epsilon, kNoValue, kNoValue);
  return scale_channels(graph, graph.reshape(y, graph.shape(x)), scale, bias);
}

ValueId batch_norm(Composer& graph, ValueId x, const Moments& given, double epsilon, ValueId scale,
                   ValueId bias, bool per_channel) {
  const auto either = [&](ValueId value, double otherwise) {
    return value == kNoValue ? graph.scalar_like(x, otherwise) : value;
  };
  const ValueId factor = graph.add("Div", {either(scale, 1), deviation(graph, given.variance, epsilon)});
  const ValueId shift = graph.add("Sub", {either(bias, 0), graph.add("Mul", {given.mean, factor})});
  return per_channel ? scale_channels(graph, x, factor, shift)
                     : graph.shifted(graph.scaled(x, factor), shift);
}

// The mean over neighbouring channels is a pool, once the channels are an image's rows.
ValueId local_response_norm(Composer& graph, ValueId x, int64_t size, double alpha, double beta,
                            double bias) {
  graph.require(size > 0, "size must be positive");
  const ValueId sizes = graph.concat({graph.shape(x, 0, 2), merged_size(graph, x, 2)});
  const ValueId means =
      graph.add("AveragePool", {graph.unsqueeze(graph.reshape(square(graph, x), sizes), {1})},
                {{"count_include_pad", int64_t{1}},
                 {"kernel_shape", Shape{size, 1}},
                 {"pads", Shape{(size - 1) / 2, 0, size / 2, 0}}});
  const ValueId scaled = graph.with_scalar("Mul", graph.reshape(means, graph.shape(x)), alpha);
  return graph.add("Div", {x, graph.with_scalar("Pow", graph.with_scalar("Add", scaled, bias), beta)});
}

ValueId lp_normalize(Composer& graph, ValueId x, int64_t p, int64_t axis) {
  graph.require(p == 1 || p == 2, "p must be 1 or 2, not {}", p);
  const ValueId sum =
      graph.reduce("ReduceSum", p == 1 ? graph.add("Abs", {x}) : square(graph, x), {axis}, true);
  const ValueId norm = p == 1 ? sum : graph.add("Sqrt", {sum});
  return graph.add(
      "Where", {graph.with_scalar("Equal", norm, 0), graph.scalar_like(x, 0), graph.add("Div", {x, norm})});
}

}  // namespace npurt::compose
