// A model that keeps its channels last, as TensorFlow's do, has a Transpose on each side of every
// convolution. The ops between two layers can work in either order. Those for which it saves transposed
// elements are moved to channels first, where the Transposes cancel and biases fold. A minimum cut finds
// them.
#include <algorithm>
#include <array>
#include <numeric>

#include "fusion/layout/min_cut.h"
#include "fusion/rewrites/match.h"
#include "fusion/rewrites/rules.h"

namespace npurt::rewrites {
namespace {

// What an open size counts as, and the most that any tensor does, so that no sum overflows.
constexpr int64_t kAssumedSize = 32;
constexpr int64_t kMostCountedElements = int64_t{1} << 24;

// For each axis with the channels last, its place when they are first. That is also the permutation which
// puts them last.
Shape places_when_first(int rank) {
  Shape places(rank);
  std::iota(places.begin(), places.end(), 0);
  std::rotate(places.begin() + 1, places.begin() + 2, places.end());
  return places;
}

Shape to_channels_first(int rank) {
  Shape order(rank);
  std::iota(order.begin(), order.end(), 0);
  std::rotate(order.begin() + 1, order.end() - 1, order.end());
  return order;
}

bool transposes_by(const Rewriter& r, const Node& node, Shape (*order)(int rank)) {
  const int rank = r.rank(node.outputs[0]);
  return is(node, "Transpose") && rank >= 3 && node.parameters.equals(Permutation{order(rank)});
}

// The input that lists a Slice's, Pad's or reduction's axes.
size_t axes_input(const Node& node) { return node.op->kind == OpKind::kReduction ? 1 : 3; }

std::optional<Shape> axes_of(const Rewriter& r, const Node& node) {
  if (const auto* reduced = node.parameters.find<ReducedAxes>()) return reduced->axes;
  if (node.input(3) != kNoValue) {
    const std::optional<Dims>& given = r.value(node.inputs[3]).contents;
    return given ? constant_shape(*given) : std::nullopt;
  }
  const ValueId starts = node.inputs[1];
  if (r.rank(starts) != 1 || !r.dims(starts)[0].is_constant()) return std::nullopt;
  Shape axes(is(node, "Pad") ? r.rank(node.inputs[0]) : r.dims(starts)[0].constant());
  std::iota(axes.begin(), axes.end(), 0);
  return axes;
}

// How many leading inputs are images to a node that can work in either order; otherwise 0.
size_t image_inputs(const Rewriter& r, const Node& node) {
  const auto has_no_rank = [&](ValueId input) { return input != kNoValue && r.rank(input) < 0; };
  if (node.outputs.size() != 1 || node.inputs.empty() || std::ranges::any_of(node.inputs, has_no_rank))
    return 0;
  if (node.op->kind == OpKind::kElementwise ||
      (is(node, "Concat") && node.parameters.find<Axis>() != nullptr)) {
    const int rank = r.rank(node.outputs[0]);
    // An operand of a lower rank is reshaped, to sizes that must be known. A 0 there would mean another's.
    const auto can_move = [&](ValueId input) {
      return input == kNoValue || r.rank(input) == rank ||
             (constant_shape(r.dims(input)) && product(r.dims(input)) != 0);
    };
    return rank >= 3 && std::ranges::all_of(node.inputs, can_move) ? node.inputs.size() : 0;
  }
  const bool reduces = node.op->kind == OpKind::kReduction && node.parameters.find<ReducedAxes>() != nullptr;
  const int rank = r.rank(node.inputs[0]);
  if ((!reduces && !is(node, "Slice") && !is(node, "Pad")) || rank < 3) return 0;
  const std::optional<Shape> axes = axes_of(r, node);
  if (!axes) return 0;
  if (!reduces) return 1;
  // A reduction over the whole image leaves the batch and the channels, which have but one order.
  const auto is_spatial = [&](int64_t axis) { return axis > 0 && axis < rank - 1; };
  return std::ssize(*axes) == rank - 2 && std::ranges::all_of(*axes, is_spatial) ? 1 : 0;
}

int image_rank(const Rewriter& r, const Node& node) {
  return std::max(r.rank(node.inputs[0]), r.rank(node.outputs[0]));
}

int64_t counted_elements(const Dims& dims) {
  int64_t count = 1;
  for (const Dim& size : dims) {
    count = std::min(
        count * (size.is_constant() ? std::min(size.constant(), kMostCountedElements) : kAssumedSize),
        kMostCountedElements);
  }
  return count;
}

// For each value, whether its node is to be moved.
std::vector<bool> choose_moved(const Rewriter& r) {
  const Graph& graph = r.graph();
  MinCut cut;
  std::vector<int> labels(graph.values.size(), MinCut::kFalse);
  std::vector<std::vector<int>> users(graph.values.size());  // The labels of its producer and its readers.
  for (const Port& port : graph.inputs) users[port.value].push_back(MinCut::kFalse);
  for (const Port& port : graph.outputs) users[port.value].push_back(MinCut::kFalse);
  for (const Node& node : graph.nodes) {
    if (is(node, "Shape") || node.outputs.empty()) continue;
    const size_t images = image_inputs(r, node);
    const int own = labels[node.outputs[0]] = images > 0 ? cut.add_node() : MinCut::kFalse;
    const auto label_for = [&](ValueId value) {
      return images > 0 && r.rank(value) == image_rank(r, node) ? own : MinCut::kFalse;
    };
    for (const ValueId output : node.outputs)
      users[output].push_back(transposes_by(r, node, places_when_first) ? MinCut::kTrue : label_for(output));
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      const ValueId input = node.inputs[i];
      if (input == kNoValue || r.value(input).constant) continue;
      users[input].push_back(transposes_by(r, node, to_channels_first)
                                 ? MinCut::kTrue
                                 : (i < images ? label_for(input) : MinCut::kFalse));
    }
  }
  for (ValueId value = 0; value < std::ssize(users); ++value) {
    if (users[value].size() > 1 && r.rank(value) >= 3)
      cut.prefer_same(users[value], counted_elements(r.dims(value)));
  }
  const std::vector<bool> solution = cut.solve();
  std::vector<bool> is_moved;
  is_moved.reserve(labels.size());
  for (const int label : labels) is_moved.push_back(solution[label]);
  return is_moved;
}

bool move_to_channels_first(Rewriter& r, const Node& node) {
  const size_t images = image_inputs(r, node);
  if (images == 0) return false;
  const int rank = image_rank(r, node);
  const Shape places = places_when_first(rank);
  Node moved = node;
  for (ValueId& input : std::span(moved.inputs).first(images)) {
    if (input == kNoValue || product(r.dims(input)) == 1) continue;
    if (r.rank(input) < rank) {
      Shape sizes = constant_shape(r.dims(input)).value();
      sizes.insert(sizes.begin(), rank - sizes.size(), 1);
      input = r.add("Reshape", {input, r.integers(sizes)});
    }
    input = r.add("Transpose", {input}, {{"perm", to_channels_first(rank)}});
  }
  if (is(node, "Concat")) {
    moved.attributes.set("axis", places[node.axis()]);
  } else if (node.op->kind != OpKind::kElementwise) {
    Shape axes = axes_of(r, node).value();
    for (int64_t& axis : axes) axis = places[axis < 0 ? axis + rank : axis];
    moved.inputs.resize(std::max(moved.inputs.size(), axes_input(node) + 1), kNoValue);
    moved.inputs[axes_input(node)] = r.integers(axes);
  }
  const ValueId result = r.add_like(moved, moved.inputs)[0];
  return r.replace(
      node, {r.rank(node.outputs[0]) == rank ? r.add("Transpose", {result}, {{"perm", places}}) : result});
}

}  // namespace

bool put_channels_first(Rewriter& r) {
  const auto has = [&](const auto& test) { return std::ranges::any_of(r.graph().nodes, test); };
  if (!has([](const Node& node) { return node.op->is_convolution(); }) || !has([&](const Node& node) {
        return is(node, "Transpose") && transposes_by(r, node, to_channels_first);
      }))
    return false;
  const std::vector<bool> is_moved = choose_moved(r);
  if (std::ranges::count(is_moved, true) == 0) return false;
  r.sweep([&](Rewriter& rewriter, const Node& node) {
    return !node.outputs.empty() && is_moved[node.outputs[0]] && move_to_channels_first(rewriter, node);
  });
  return true;
}

}  // namespace npurt::rewrites
