#include "fusion/grouping/decompose_rotary.h"

#include <numeric>

#include "formats/element.h"
#include "graph/op_def.h"
#include "graph/ops/nn/rotary.h"

namespace npurt {

// The last axis is split into [groups, 2, run], so that r is u with the middle axis reversed and signed.
bool decompose_rotary(Planning& planning, const Node& node) {
  if (dtype_bits(planning.graph().dtype(node.outputs[0])) != 32) return false;
  using Role = PlannedNode::Role;
  const Graph& graph = planning.graph();
  const RotaryMode mode = rotary_mode(node.attributes);
  const Dim half = floor_div(graph.dims(node.outputs[0]).back(), 2);
  const Dims pairs{half, 2, 1};
  const Dims tail = mode == RotaryMode::kInterleave ? pairs
                    : mode == RotaryMode::kQuarter  ? Dims{2, 2, floor_div(half, 2)}
                                                    : Dims{1, 2, half};
  const auto split_dims = [&](ValueId value, const Dims& last) {
    Dims dims = graph.dims(value);
    if (dims.empty()) return dims;
    const Dims parts = dims.back() == 1 ? Dims{1, 1, 1} : last;
    dims.pop_back();
    dims.insert(dims.end(), parts.begin(), parts.end());
    return dims;
  };
  const auto split = [&](int input, const Dims& last) {
    return planning.reshape(node.name, node.inputs[input], split_dims(node.inputs[input], last));
  };

  ValueId u = split(0, mode == RotaryMode::kInterleaveHalf ? pairs : tail);
  const Dims dims = split_dims(node.inputs[0], tail);
  if (mode == RotaryMode::kInterleaveHalf) {
    std::vector<int> order(dims.size());
    std::iota(order.begin(), order.end(), 0);
    std::swap(order.end()[-3], order.back());
    u = planning.transpose(node.name, u, order);
  }
  Slicing reversal = Slicing::whole(dims.size());
  reversal.starts[dims.size() - 2] = 1;
  reversal.steps[dims.size() - 2] = -1;
  const ValueId swapped =
      planning.append(node.name, {find_op("Slice"), Role::kView, {u}, dims, Parameters(reversal)});
  const DType dtype = graph.dtype(u);
  const ValueId signs = planning.add_value(
      {"", std::make_shared<const StoredTensor>(as_stored(from_doubles(dtype, {2, 1}, {-1, 1}))), dtype,
       Dims{2, 1}});

  const auto apply = [&](std::string_view op, ValueId a, ValueId b) {
    return planning.append(node.name,
                           {find_op(op), Role::kVector, {a, b}, split_dims(node.outputs[0], tail)});
  };
  const ValueId along = apply("Mul", u, split(1, tail));
  const ValueId across = apply("Mul", apply("Mul", swapped, split(2, tail)), signs);
  planning.reshape(node.name, apply("Add", along, across), {}, node.outputs[0]);
  return true;
}

}  // namespace npurt
