#include "graph/compose/rearrange.h"

#include <algorithm>
#include <numeric>

namespace npurt::compose {
namespace {

// An NCHW image's sizes and the block size, each as a list of one.
struct Blocks {
  Blocks(Composer& graph, ValueId x, int64_t block)
      : n(graph.size_list(x, 0)),
        c(graph.size_list(x, 1)),
        h(graph.size_list(x, 2)),
        w(graph.size_list(x, 3)),
        side(graph.list({block})),
        area(graph.add("Mul", {side, side})) {
    graph.require(block > 0, "blocksize must be positive");
    graph.require(graph.known_rank(x).value_or(4) == 4, "the input must have rank 4");
  }

  ValueId n, c, h, w, side, area;
};

ValueId regroup(Composer& graph, ValueId x, std::vector<ValueId> split, std::vector<int64_t> perm,
                std::vector<ValueId> joined) {
  const ValueId parts = graph.reshape(x, graph.concat(std::move(split)));
  return graph.reshape(graph.transpose(parts, std::move(perm)), graph.concat(std::move(joined)));
}

}  // namespace

Shape channels_first_order(int rank) {
  Shape order(rank);
  std::iota(order.begin(), order.end(), 0);
  if (rank > 2) std::rotate(order.begin() + 1, order.end() - 1, order.end());
  return order;
}

Shape channels_last_order(int rank) {
  Shape order(rank);
  std::iota(order.begin(), order.end(), 0);
  if (rank > 2) std::rotate(order.begin() + 1, order.begin() + 2, order.end());
  return order;
}

ValueId depth_to_space(Composer& graph, ValueId x, int64_t block, bool depth_first) {
  const auto [n, c, h, w, side, area] = Blocks(graph, x, block);
  const ValueId depth = graph.add("Div", {c, area});
  const std::vector<ValueId> joined{n, depth, graph.add("Mul", {h, side}), graph.add("Mul", {w, side})};
  return depth_first ? regroup(graph, x, {n, side, side, depth, h, w}, {0, 3, 4, 1, 5, 2}, joined)
                     : regroup(graph, x, {n, depth, side, side, h, w}, {0, 1, 4, 2, 5, 3}, joined);
}

ValueId space_to_depth(Composer& graph, ValueId x, int64_t block, bool depth_first) {
  const auto [n, c, h, w, side, area] = Blocks(graph, x, block);
  const ValueId rows = graph.add("Div", {h, side});
  const ValueId columns = graph.add("Div", {w, side});
  return regroup(graph, x, {n, c, rows, side, columns, side},
                 depth_first ? Shape{0, 3, 5, 1, 2, 4} : Shape{0, 1, 3, 5, 2, 4},
                 {n, graph.add("Mul", {c, area}), rows, columns});
}

ValueId lined_up(Composer& graph, ValueId vector, ValueId x, int64_t axis) {
  const int64_t trailing = axis < 0 ? -1 - axis : graph.rank(x) - 1 - axis;
  graph.require(trailing >= 0 && trailing < kMaxContents, "the axis is out of range");
  std::vector<int64_t> axes;
  for (int64_t later = 1; later <= trailing; ++later) axes.push_back(later);
  return graph.unsqueeze(vector, axes);
}

ValueId positions(Composer& graph, ValueId x, int64_t axis) {
  return lined_up(graph, graph.iota(graph.size(x, axis)), x, axis);
}

ValueId reverse_sequences(Composer& graph, ValueId x, ValueId lengths, int64_t time_axis,
                          int64_t batch_axis) {
  const ValueId time = positions(graph, x, time_axis);
  const ValueId last = lined_up(graph, graph.with_scalar("Sub", lengths, 1), x, batch_axis);
  const ValueId source =
      graph.add("Where", {graph.add("LessOrEqual", {time, last}), graph.add("Sub", {last, time}), time});
  return graph.add("GatherElements", {x, graph.add("Expand", {source, graph.shape(x)})},
                   {{"axis", time_axis}});
}

}  // namespace npurt::compose
