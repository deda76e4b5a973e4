#include "fusion/segments/whole_scatter.h"

#include <algorithm>

#include "graph/op_def.h"

namespace npurt {
namespace {

// The element at each flat position p is p / `period` % `count`, as a coordinate is.
struct Coordinate {
  Dim count;
  Dim period;
};

class CoordinateFinder {
 public:
  CoordinateFinder(const Graph& graph, const Uses& uses, const PaddedSizes& sizes)
      : graph_(graph), uses_(uses), sizes_(sizes) {}

  const Node* producer(ValueId value) const {
    return uses_.producer[value] < 0 ? nullptr : &graph_.nodes[uses_.producer[value]];
  }

  bool holds(ValueId value, Coordinate wanted) const {
    for (const Node* node = producer(value); node != nullptr; node = producer(value)) {
      if (node->op->name == "Range")
        return is(node->inputs[0], 0) && is(node->inputs[2], 1) && spans(value, wanted);
      if (node->op->kind == OpKind::kExpand) {
        if (!look_through_expand(*node, wanted)) return false;
      } else if (node->op->kind == OpKind::kSlice) {
        if (!is_prefix(*node) || !spans(value, wanted)) return false;
        wanted.count = graph_.dims(node->inputs[0])[0];
      } else if (node->op->kind != OpKind::kReshape) {
        break;
      }
      value = node->inputs[0];
    }
    const std::optional<Dims>& contents = graph_.values[value].contents;
    int64_t next = 0;
    return contents && spans(value, wanted) &&
           std::ranges::all_of(*contents, [&](const Dim& element) { return element == next++; });
  }

 private:
  bool is(ValueId value, int64_t number) const { return graph_.values[value].contents == Dims{number}; }

  bool spans(ValueId value, const Coordinate& wanted) const {
    return wanted.period == 1 && sizes_.are_equal(product(graph_.dims(value)), wanted.count);
  }

  static bool is_prefix(const Node& slice) {
    const auto& slicing = slice.parameters.as<Slicing>();
    return slicing.starts == Dims{0} && slicing.steps == Shape{1};
  }

  bool look_through_expand(const Node& expand, Coordinate& wanted) const {
    const std::span<const Dim> from = graph_.dims(expand.inputs[0]);
    const std::span<const Dim> to = graph_.dims(expand.outputs[0]);
    for (size_t inner = 0; inner < from.size(); ++inner) {
      if (sizes_.are_equal(product(to.last(inner)), wanted.period) &&
          sizes_.are_equal(from[from.size() - 1 - inner], wanted.count)) {
        wanted.period = product(from.last(inner));
        return true;
      }
    }
    return false;
  }

  const Graph& graph_;
  const Uses& uses_;
  const PaddedSizes& sizes_;
};

}  // namespace

bool is_whole_scatter(const Graph& graph, const Uses& uses, const PaddedSizes& sizes, const Node& node) {
  if (node.op->name != "ScatterND" || !moves_elements(node)) return false;
  const std::span<const Dim> dims = graph.dims(node.inputs[0]);
  const CoordinateFinder finder(graph, uses, sizes);
  const Node* indices = finder.producer(node.inputs[1]);
  if (!std::ranges::equal(dims, graph.dims(node.inputs[2]),
                          [&](const Dim& a, const Dim& b) { return sizes.are_equal(a, b); }) ||
      indices == nullptr || indices->op->kind != OpKind::kConcat || indices->inputs.size() != dims.size() ||
      indices->axis() != std::ssize(dims) || graph.dims(node.inputs[1]).back() != std::ssize(dims))
    return false;
  for (size_t axis = 0; axis < dims.size(); ++axis) {
    if (dims[axis] != 1 &&
        !finder.holds(indices->inputs[axis], {dims[axis], product(dims.subspan(axis + 1))}))
      return false;
  }
  return true;
}

}  // namespace npurt
