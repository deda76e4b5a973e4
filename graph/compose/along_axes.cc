#include "graph/compose/along_axes.h"

#include <numeric>

#include "base/error.h"

namespace npurt::compose {
namespace {

int64_t wrap(int64_t axis, int rank) {
  if (axis < -rank || axis >= rank) {
    fail(ErrorCode::kInvalidModel, "axis {} is out of range for rank {}", axis, rank);
  }
  return axis < 0 ? axis + rank : axis;
}

}  // namespace

ValueId axes_from(Composer& graph, ValueId x, int64_t first) {
  if (const std::optional<int> rank = graph.known_rank(x)) {
    Shape axes(first == *rank ? 0 : *rank - wrap(first, *rank));
    std::iota(axes.begin(), axes.end(), *rank - std::ssize(axes));
    return graph.list(axes);
  }
  const ValueId end = first < 0 ? graph.index(0) : graph.size(graph.shape(x), 0);
  return graph.add("Range", {graph.index(first), end, graph.index(1)});
}

ValueId reduce_from(Composer& graph, std::string_view op, ValueId x, int64_t first) {
  return graph.add(op, {x, axes_from(graph, x, first)}, {{"noop_with_empty_axes", int64_t{1}}});
}

ValueId along_axis(Composer& graph, ValueId vector, ValueId x, int64_t axis) {
  if (const std::optional<int> rank = graph.known_rank(x)) {
    Shape sizes(*rank - wrap(axis, *rank), 1);
    sizes[0] = -1;
    return graph.reshape_to(vector, sizes);
  }
  const ValueId later = graph.slice(graph.shape(x, axis), 0, 1, kToEnd);
  const ValueId ones = graph.with_scalar("Add", graph.with_scalar("Mul", later, 0), 1);
  return graph.reshape(vector, graph.concat({graph.list({-1}), ones}));
}

ValueId repeat_each(Composer& graph, ValueId value, int64_t axis, ValueId times, ValueId length) {
  return graph.add("Gather", {value, graph.add("Div", {graph.iota(length), times})}, {{"axis", axis}});
}

ValueId merged_size(Composer& graph, ValueId x, int64_t start, int64_t end) {
  return start == end ? graph.list({1}) : graph.reduce("ReduceProd", graph.shape(x, start, end), {0}, true);
}

bool same_size(const Composer& graph, ValueId a, int64_t a_axis, ValueId b, int64_t b_axis) {
  const std::optional<Dims> left = graph.dims(a);
  const std::optional<Dims> right = graph.dims(b);
  return left && right && (*left)[wrap(a_axis, graph.rank(a))] == (*right)[wrap(b_axis, graph.rank(b))];
}

}  // namespace npurt::compose
