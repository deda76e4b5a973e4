#include "fusion/grouping/decompose.h"

#include <algorithm>

#include "fusion/dvm/registry.h"
#include "fusion/grouping/decompose_quantization.h"
#include "fusion/grouping/decompose_rotary.h"
#include "fusion/internal_ops.h"

namespace npurt {
namespace {

using Role = PlannedNode::Role;

int rank_of(const Graph& graph, ValueId value) { return static_cast<int>(graph.dims(value).size()); }

// A Gather of one index that is surely in range is a Slice.
bool decompose_single_gather(Planning& planning, const Node& node) {
  const Graph& graph = planning.graph();
  const std::optional<Dims>& indices = graph.values[node.inputs[1]].contents;
  if (!indices || indices->size() != 1 || !(*indices)[0].is_constant()) return false;
  const int axis = node.axis();
  const Dim size = graph.dims(node.inputs[0])[axis];
  const int64_t index = (*indices)[0].constant();
  const int64_t least = std::max<int64_t>(size.lower_bound().value_or(1), 1);
  if (index >= least || index < -least) return false;
  const ValueId part =
      planning.slice(node.name, node.inputs[0], axis, index < 0 ? size + index : Dim(index), 1);
  planning.reshape(node.name, part, {}, node.outputs[0]);
  return true;
}

// A Tile is an Expand of a new axis before each one that repeats.
bool decompose_tile(Planning& planning, const Node& node) {
  const Graph& graph = planning.graph();
  Dims split;
  Dims expanded;
  for (int axis = 0; axis < rank_of(graph, node.inputs[0]); ++axis) {
    const Dim& size = graph.dims(node.inputs[0])[axis];
    const std::optional<Dim> repeats = exact_div(graph.dims(node.outputs[0])[axis], size);
    if (!repeats) return false;
    if (*repeats != 1) {
      split.emplace_back(1);
      expanded.push_back(*repeats);
    }
    split.push_back(size);
    expanded.push_back(size);
  }
  const ValueId once = planning.reshape(node.name, node.inputs[0], split);
  const ValueId repeated = planning.append(node.name, {find_op("Expand"), Role::kView, {once}, expanded});
  planning.reshape(node.name, repeated, {}, node.outputs[0]);
  return true;
}

// A Pad that adds nothing is a Slice.
bool decompose_crop(Planning& planning, const Node& node) {
  const Graph& graph = planning.graph();
  const auto& padding = node.parameters.as<Padding>();
  const auto is_crop = [](const Dim& pad) { return pad.is_constant() && pad.constant() <= 0; };
  if (!std::ranges::all_of(padding.sizes(), is_crop)) return false;
  ValueId part = node.inputs[0];
  for (int axis = 0; axis < rank_of(graph, part); ++axis) {
    const Dim length = graph.dims(node.outputs[0])[axis];
    if (length != graph.dims(part)[axis])
      part = planning.slice(node.name, part, axis, Dim(0) - padding.before[axis], length);
  }
  planning.reshape(node.name, part, {}, node.outputs[0]);
  return true;
}

// Constant padding is a Concat with an expanded scalar, one axis after another.
bool decompose_constant_pad(Planning& planning, const Node& node) {
  const Graph& graph = planning.graph();
  const auto& padding = node.parameters.as<Padding>();
  const auto is_growth = [](const Dim& pad) { return pad.is_constant() && pad.constant() >= 0; };
  if (node.attributes.text("mode") != "constant" || !std::ranges::all_of(padding.sizes(), is_growth)) {
    return false;
  }
  ValueId padded = node.inputs[0];
  const DType dtype = graph.dtype(padded);
  const ValueId fill =
      node.input(2) != kNoValue
          ? planning.reshape(node.name, node.inputs[2], {})
          : planning.add_value({"",
                                std::make_shared<const StoredTensor>(as_stored(Tensor::allocate(dtype, {}))),
                                dtype, Dims{}});
  const int axes = rank_of(graph, padded);
  const Dims whole = graph.dims(node.outputs[0]);
  for (int axis = axes - 1; axis >= 0; --axis) {
    std::vector<ValueId> parts{padded};
    Dims dims = graph.dims(padded);
    for (const bool before : {true, false}) {
      dims[axis] = (before ? padding.before : padding.after)[axis];
      if (dims[axis] == 0) continue;
      parts.insert(before ? parts.begin() : parts.end(),
                   planning.append(node.name, {find_op("Expand"), Role::kView, {fill}, dims}));
    }
    dims[axis] = whole[axis];
    if (parts.size() == 1) continue;
    // A reshape behind the last would keep it from staying in blocks.
    const ValueId output = dims == whole ? node.outputs[0] : kNoValue;
    padded = planning.append(node.name, {&kJoinOp, Role::kJoin, parts, dims, Parameters(Axis{axis}), output});
  }
  if (padded != node.outputs[0]) planning.reshape(node.name, padded, {}, node.outputs[0]);
  return true;
}

struct Decomposition {
  std::string_view op;
  bool (*apply)(Planning&, const Node&);
};

constexpr Decomposition kIntoViews[]{
    {"Gather", decompose_single_gather},
    {"Tile", decompose_tile},
    {"Pad", decompose_crop},
    {"Pad", decompose_constant_pad},
};

constexpr Decomposition kIntoBytecode[]{
    {"Dequantize", decompose_dequantize},
    {"Quantize", decompose_quantize},
    {"Rotary", decompose_rotary},
};

bool apply_first(std::span<const Decomposition> table, Planning& planning, const Node& node) {
  return std::ranges::any_of(
      table, [&](const Decomposition& row) { return row.op == node.op->name && row.apply(planning, node); });
}

}  // namespace

bool decompose_into_views(Planning& planning, const Node& node) {
  return dvm::is_addressable(planning.graph().dtype(node.outputs[0])) &&
         apply_first(kIntoViews, planning, node);
}

bool decompose_into_bytecode(Planning& planning, const Node& node) {
  return apply_first(kIntoBytecode, planning, node);
}

}  // namespace npurt
