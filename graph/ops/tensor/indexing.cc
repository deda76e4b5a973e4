// Gathers and scatters. Their indices are run-time data, so every one is range-checked.
#include "graph/ops/tensor/indexing.h"

#include <utility>

#include "formats/element.h"
#include "graph/ops/iteration.h"
#include "graph/ops/rule_parts.h"
#include "graph/ops/tensor/scalar_maths.h"

namespace npurt {
namespace {

// Called for each block of `count` elements: where it lies in the data, and where in what is gathered from
// or scattered to the data.
using BlockVisitor = FunctionRef<void(int64_t in_data, int64_t in_picked, int64_t count)>;
using BlockWalk = void (*)(const ReferenceArgs&, BlockVisitor);

int64_t index_at(const Tensor& indices, int64_t position, int64_t size) {
  const int64_t index =
      indices.dtype == DType::kI64 ? indices.as<int64_t>()[position] : indices.as<int32_t>()[position];
  return index >= 0 && index < size ? index : checked_index(index, size);
}

void walk_slices(const ReferenceArgs& args, BlockVisitor visit) {
  const AroundAxis data(args.inputs[0].shape, args.axis());
  const int64_t count = args.inputs[1].count();
  if (!wraps_negative_indices(args.attributes)) {
    for (const int64_t index : to_ints(args.inputs[1])) {
      if (index >= 0) continue;
      fail(ErrorCode::kInvalidArgument, "the index {} is out of range for an axis of size {}", index,
           data.size);
    }
  }
  for (int64_t outer = 0; outer < data.outer; ++outer) {
    for (int64_t i = 0; i < count; ++i) {
      visit(data.at(outer, index_at(args.inputs[1], i, data.size), 0), (outer * count + i) * data.inner,
            data.inner);
    }
  }
}

void walk_elements(const ReferenceArgs& args, BlockVisitor visit) {
  const Tensor& indices = args.inputs[1];
  const int64_t size = args.inputs[0].shape[args.axis()];
  Shape strides = dense_strides(args.inputs[0].shape);
  const int64_t stride = std::exchange(strides[args.axis()], 0);
  int64_t position = 0;
  for_each_run(indices.shape, {strides}, [&](const Run& run) {
    for (int64_t i = 0; i < run.length; ++i, ++position) {
      visit(run.at(0, i) + index_at(indices, position, size) * stride, position, 1);
    }
  });
}

void walk_tuples(const ReferenceArgs& args, BlockVisitor visit) {
  const std::span<const int64_t> data = args.inputs[0].shape;
  const Tensor& indices = args.inputs[1];
  const int64_t batch_axes = args.axis();
  const int64_t depth = indices.shape.back();
  const int64_t tuples = element_count(std::span(indices.shape).first(indices.rank() - 1));
  const int64_t block = element_count(data.subspan(batch_axes + depth));
  const int64_t batches = element_count(data.first(batch_axes));
  for (int64_t tuple = 0; tuple < tuples; ++tuple) {
    int64_t offset = tuple / (tuples / batches);
    for (int64_t i = 0; i < depth; ++i) {
      offset = offset * data[batch_axes + i] + index_at(indices, tuple * depth + i, data[batch_axes + i]);
    }
    visit(offset * block, tuple * block, block);
  }
}

template <BlockWalk kWalk>
void gather_reference(const ReferenceArgs& args) {
  const Tensor& x = args.inputs[0];
  const Tensor& y = args.outputs[0];
  kWalk(args, [&](int64_t in_data, int64_t in_picked, int64_t count) {
    // Attention with relative positions picks every score this way.
    if (count == 1 && x.dtype == DType::kF32) {
      y.as<float>()[in_picked] = x.as<float>()[in_data];
    } else {
      copy_elements(x, in_data, y, in_picked, count);
    }
  });
}

// Null for "none".
const ScalarOp* scatter_reduction(const Attributes& attributes) {
  const std::string& name = attributes.text("reduction");
  if (name == "none") return nullptr;
  if (name == "add") return &scalar_op("Add");
  if (name == "mul") return &scalar_op("Mul");
  if (name == "max") return &scalar_op("Max");
  if (name == "min") return &scalar_op("Min");
  fail(ErrorCode::kInvalidArgument, "there is no reduction '{}'", name);
}

void combine(const ScalarOp& op, const Tensor& updates, int64_t from, const Tensor& y, int64_t to) {
  const DType dtype = y.dtype;
  if (is_float(dtype)) {
    store_double(dtype, y.data, to,
                 op.real(load_double(dtype, y.data, to), load_double(dtype, updates.data, from)));
  } else {
    const int64_t result =
        op.integer(load_int(dtype, y.data, to), load_int(dtype, updates.data, from), dtype);
    store_int(dtype, y.data, to, dtype == DType::kBool ? result != 0 : result);
  }
}

template <BlockWalk kWalk>
void scatter_reference(const ReferenceArgs& args) {
  const Tensor& updates = args.inputs[2];
  const Tensor& y = args.outputs[0];
  const ScalarOp* reduction = scatter_reduction(args.attributes);
  if (y.data != args.inputs[0].data) copy_elements(args.inputs[0], 0, y, 0, y.count());
  kWalk(args, [&](int64_t in_data, int64_t in_picked, int64_t count) {
    if (reduction == nullptr) return copy_elements(updates, in_picked, y, in_data, count);
    for (int64_t i = 0; i < count; ++i) combine(*reduction, updates, in_picked + i, y, in_data + i);
  });
}

void gather_rule(RuleContext& node) {
  require_indices(node, 1);
  Dims dims = node.dims(0);
  const int axis = node.wrap_axis(node.attributes().integer("axis"), node.rank(0));
  dims.insert(dims.erase(dims.begin() + axis), node.dims(1).begin(), node.dims(1).end());
  finish_moving(node, std::move(dims), Parameters(Axis{axis}), gather_reference<walk_slices>, 1, 1);
}

// Checks the indices of an op that picks single elements, and gives its axis.
int element_axis(RuleContext& node) {
  const int axis = node.wrap_axis(node.attributes().integer("axis"), node.rank(0));
  node.require(node.rank(1) == node.rank(0), "the indices must have the data's rank");
  for (int other = 0; other < node.rank(0); ++other) {
    node.require(other == axis || node.env().expect_at_least(node.dims(0)[other], node.dims(1)[other]),
                 "the indices are larger than the data on axis {}", other);
  }
  return axis;
}

void gather_elements_rule(RuleContext& node) {
  require_indices(node, 1);
  node.set_dims(0, node.dims(1));
  finish_moving(node, node.dims(1), Parameters(Axis{element_axis(node)}), gather_reference<walk_elements>, 1,
                1);
}

// The sizes of what the index tuples in input 1 pick from input 0.
Dims picked_dims(RuleContext& node, int64_t batch_axes) {
  const Dims& data = node.dims(0);
  const Dims& indices = node.dims(1);
  node.require(batch_axes >= 0 && batch_axes < node.rank(1), "the indices have too few axes");
  const int64_t depth = node.env().fix(indices.back());
  node.require(depth <= node.rank(0) - batch_axes, "the index tuples are longer than the data's rank");
  for (int64_t axis = 0; axis < batch_axes; ++axis) {
    node.require(node.env().expect_equal(data[axis], indices[axis]), "the batch sizes differ");
  }
  Dims dims(indices.begin(), indices.end() - 1);
  dims.insert(dims.end(), data.begin() + batch_axes + depth, data.end());
  return dims;
}

// Its Axis is the first after the batch axes.
void gather_nd_rule(RuleContext& node) {
  require_indices(node, 1);
  const int64_t batch_axes = node.attributes().integer("batch_dims");
  finish_moving(node, picked_dims(node, batch_axes), Parameters(Axis{batch_axes}),
                gather_reference<walk_tuples>, 1, 1);
}

void start_scatter(RuleContext& node) {
  require_indices(node, 1);
  require_same_dtype(node, 0, 2);
  scatter_reduction(node.attributes());
  node.set_dims(0, node.dims(0));
}

void require_updates(RuleContext& node, const Dims& expected) {
  bool same = expected.size() == node.dims(2).size();
  for (size_t axis = 0; same && axis < expected.size(); ++axis) {
    same = node.env().expect_equal(expected[axis], node.dims(2)[axis]);
  }
  if (!same) fail(ErrorCode::kInvalidArgument, "the updates must be {}", node.env().text(expected));
}

void scatter_elements_rule(RuleContext& node) {
  start_scatter(node);
  require_updates(node, node.dims(1));
  node.set_parameters(Axis{element_axis(node)});
}

// As for a GatherND without batch axes.
void scatter_nd_rule(RuleContext& node) {
  start_scatter(node);
  require_updates(node, picked_dims(node, 0));
  node.set_parameters(Axis{0});
}

}  // namespace

bool is_scatter(const OpDef& op) { return op.rule == scatter_elements_rule || op.rule == scatter_nd_rule; }

std::vector<OpDef> indexing_ops() {
  const Attributes::Entry axis{"axis", int64_t{0}};
  const Attributes::Entry batch_dims{"batch_dims", int64_t{0}};
  const Attributes::Entry non_negative{"non_negative", int64_t{0}};
  const Attributes::Entry reduction{"reduction", std::string("none")};
  return {
      {.name = "Gather",
       .kind = OpKind::kGather,
       .min_inputs = 2,
       .max_inputs = 2,
       .defaults = {axis, non_negative},
       .rule = gather_rule,
       .reference = gather_reference<walk_slices>},
      {.name = "GatherElements",
       .min_inputs = 2,
       .max_inputs = 2,
       .defaults = {axis},
       .rule = gather_elements_rule,
       .reference = gather_reference<walk_elements>,
       .element_use = ElementUse::kMoved},
      {.name = "GatherND",
       .min_inputs = 2,
       .max_inputs = 2,
       .defaults = {batch_dims},
       .rule = gather_nd_rule,
       .reference = gather_reference<walk_tuples>,
       .element_use = ElementUse::kMoved},
      {.name = "ScatterElements",
       .min_inputs = 3,
       .max_inputs = 3,
       .defaults = {axis, reduction},
       .rule = scatter_elements_rule,
       .reference = scatter_reference<walk_elements>,
       .element_use = ElementUse::kMoved},
      {.name = "ScatterND",
       .min_inputs = 3,
       .max_inputs = 3,
       .defaults = {reduction},
       .rule = scatter_nd_rule,
       .reference = scatter_reference<walk_tuples>,
       .element_use = ElementUse::kMoved},
  };
}

}  // namespace npurt
