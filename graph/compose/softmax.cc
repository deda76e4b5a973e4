#include "graph/compose/softmax.h"

#include "graph/compose/along_axes.h"

namespace npurt::compose {

ValueId softmax(Composer& graph, ValueId x, int64_t axis) {
  return graph.add("Softmax", {x}, {{"axis", axis}});
}

// Not the logarithm of a Softmax, which would underflow to minus infinity.
ValueId log_softmax(Composer& graph, ValueId x, int64_t axis) {
  const ValueId wide = graph.widen(x);
  const ValueId shifted = graph.add("Sub", {wide, graph.reduce("ReduceMax", wide, {axis}, true)});
  const ValueId sum = graph.reduce("ReduceSum", graph.add("Exp", {shifted}), {axis}, true);
  return graph.cast(graph.add("Sub", {shifted, graph.add("Log", {sum})}), graph.dtype(x));
}

ValueId hardmax(Composer& graph, ValueId x, int64_t axis) {
  const ValueId places = along_axis(graph, graph.iota(graph.size(x, axis)), x, axis);
  return graph.cast(graph.add("Equal", {graph.add("ArgMax", {x}, {{"axis", axis}}), places}), graph.dtype(x));
}

ValueId is_all_hidden(Composer& graph, ValueId x, int64_t axis) {
  return graph.with_scalar("Equal", graph.reduce("ReduceMax", x, {axis}, true), kHidden);
}

ValueId softmax_or_zeros(Composer& graph, ValueId x, int64_t axis) {
  return graph.add("Where",
                   {is_all_hidden(graph, x, axis), graph.scalar_like(x, 0), softmax(graph, x, axis)});
}

}  // namespace npurt::compose
