#include "graph/compose/activations.h"

namespace npurt::compose {
namespace {

ValueId where_negative(Composer& graph, ValueId x, ValueId replacement) {
  return graph.add("Where", {graph.with_scalar("Less", x, 0), replacement, x});
}

}  // namespace

ValueId leaky_relu(Composer& graph, ValueId x, ValueId slope) {
  return where_negative(graph, x, graph.scaled(x, slope));
}

ValueId elu(Composer& graph, ValueId x, ValueId alpha, ValueId scale, ValueId input_scale) {
  const ValueId tail = graph.scaled(graph.add("Expm1", {graph.scaled(x, input_scale)}), alpha);
  return graph.scaled(where_negative(graph, x, tail), scale);
}

ValueId hard_sigmoid(Composer& graph, ValueId x, double slope, double offset) {
  const ValueId line = graph.with_scalar("Add", graph.scaled(x, graph.scalar_like(x, slope)), offset);
  return graph.with_scalar("Min", graph.with_scalar("Max", line, 0), 1);
}

ValueId hard_swish(Composer& graph, ValueId x) {
  return graph.add("Mul", {x, hard_sigmoid(graph, x, 1.0 / 6, 0.5)});
}

ValueId swish(Composer& graph, ValueId x, double alpha) {
  if (alpha == 1) return graph.add("Silu", {x});
  return graph.add("Mul", {x, graph.add("Sigmoid", {graph.with_scalar("Mul", x, alpha)})});
}

// max(x, 0) + log(1 + exp(-|x|)), which cannot overflow.
ValueId softplus(Composer& graph, ValueId x) {
  const ValueId small = graph.add("Exp", {graph.add("Neg", {graph.add("Abs", {x})})});
  const ValueId bend = graph.add("Log1p", {small});
  return graph.add("Add", {graph.with_scalar("Max", x, 0), bend});
}

ValueId mish(Composer& graph, ValueId x) {
  return graph.add("Mul", {x, graph.add("Tanh", {softplus(graph, x)})});
}

ValueId softsign(Composer& graph, ValueId x) {
  return graph.add("Div", {x, graph.with_scalar("Add", graph.add("Abs", {x}), 1)});
}

ValueId sign(Composer& graph, ValueId x) {
  if (is_integer(graph.dtype(x))) return graph.with_scalar("Min", graph.with_scalar("Max", x, -1), 1);
  const ValueId rest = where_negative(graph, x, graph.scalar_like(x, -1));
  return graph.add("Where", {graph.with_scalar("Greater", x, 0), graph.scalar_like(x, 1), rest});
}

ValueId thresholded_relu(Composer& graph, ValueId x, double threshold) {
  return graph.add("Where", {graph.with_scalar("Greater", x, threshold), x, graph.scalar_like(x, 0)});
}

ValueId shrink(Composer& graph, ValueId x, double limit, double bias) {
  const ValueId rest = graph.add("Where", {graph.with_scalar("Greater", x, limit),
                                           graph.with_scalar("Sub", x, bias), graph.scalar_like(x, 0)});
  return graph.add("Where", {graph.with_scalar("Less", x, -limit), graph.with_scalar("Add", x, bias), rest});
}

}  // namespace npurt::compose
