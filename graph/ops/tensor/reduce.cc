// Reductions over axes, and running sums and products along one. Floats accumulate in float64.
#include <algorithm>
#include <limits>
#include <numeric>
#include <utility>

#include "formats/element.h"
#include "graph/ops/iteration.h"
#include "graph/ops/rule_parts.h"
#include "graph/ops/tensor/scalar_maths.h"

namespace npurt {
namespace {

struct Reduction {
  std::string_view op;
  double start;  // The result over no elements. An infinity stands for an integer dtype's extreme.
  bool averages = false;
};

constexpr double kInfinity = std::numeric_limits<double>::infinity();
constexpr Reduction kSum{"Add", 0};
constexpr Reduction kMean{"Add", 0, true};
constexpr Reduction kProduct{"Mul", 1};
constexpr Reduction kMax{"Max", -kInfinity};
constexpr Reduction kMin{"Min", kInfinity};

int64_t integer_start(const Reduction& reduction, DType dtype) {
  return dtype == DType::kBool ? reduction.start > 0 : to_ints(from_doubles(dtype, {}, {reduction.start}))[0];
}

// Visits the input's elements in order, each with the position of the result that it goes into.
template <typename Visit>
void for_each_element(const Shape& shape, std::span<const int64_t> axes, const Visit& visit) {
  Shape kept = shape;
  for (const int64_t axis : axes) kept[axis] = 1;
  int64_t element = 0;
  for_each_run(shape, {broadcast_strides(kept, kept.size())}, [&](const Run& run) {
    for (int64_t i = 0; i < run.length; ++i) visit(element++, run.at(0, i));
  });
}

std::vector<int64_t> reduced_axes(RuleContext& node) {
  const int rank = node.rank(0);
  std::vector<int64_t> axes;
  if (node.has(1)) {
    if (!node.value(1).contents) {
      const bool keeps = node.attributes().integer("keepdims") != 0;
      if (keeps || list_length(node, 1) == 1) node.set_rank(0, keeps ? rank : std::max(rank - 1, 0));
    }
    for (const int64_t axis : node.integers(1)) axes.push_back(node.wrap_axis(axis, rank));
  }
  if (axes.empty() && node.attributes().integer("noop_with_empty_axes") == 0) {
    axes.resize(rank);
    std::iota(axes.begin(), axes.end(), 0);
  }
  std::ranges::sort(axes);
  axes.erase(std::unique(axes.begin(), axes.end()), axes.end());
  return axes;
}

Dims reduced_contents(const Reduction& reduction, RuleContext& node, const Shape& shape, const Shape& axes,
                      int64_t results) {
  const ScalarOp& op = scalar_op(reduction.op);
  const Dims& elements = *node.value(0).contents;
  Dims contents(results, integer_start(reduction, node.dtype(0)));
  std::vector<bool> started(results);
  for_each_element(shape, axes, [&](int64_t element, int64_t result) {
    contents[result] = started[result] ? apply_to_contents(op, node.env(), node.dtype(0), contents[result],
                                                           elements[element])
                                       : elements[element];
    started[result] = true;
  });
  return contents;
}

void reduce_rule(const Reduction& reduction, RuleContext& node) {
  node.require(accepts(scalar_op(reduction.op).operands, node.dtype(0)), "the op does not take bool");
  const bool keeps = node.attributes().integer("keepdims") != 0;
  if (!keeps && !node.has(1) && node.attributes().integer("noop_with_empty_axes") == 0) node.set_dims(0, {});
  const std::vector<int64_t> axes = reduced_axes(node);
  Dims dims;
  for (int axis = 0; axis < node.rank(0); ++axis) {
    if (!std::ranges::binary_search(axes, axis)) {
      dims.push_back(node.dims(0)[axis]);
    } else if (keeps) {
      dims.push_back(1);
    }
  }
  node.set_dims(0, dims);
  node.set_parameters(ReducedAxes{axes});
  const std::optional<Shape> shape = tracked_shape(node, 0);
  if (!shape || reduction.averages || !small_shape(dims)) return;
  try_contents(node,
               [&] { return reduced_contents(reduction, node, *shape, axes, product(dims).constant()); });
}

void reduce_reference(const Reduction& reduction, const ReferenceArgs& args) {
  const ScalarOp& op = scalar_op(reduction.op);
  const Tensor& x = args.inputs[0];
  const Tensor& y = args.outputs[0];
  const DType dtype = x.dtype;
  const int64_t divisor = reduction.averages ? x.count() / y.count() : 1;
  if (is_float(dtype)) {
    std::vector<double> totals(y.count(), reduction.start);
    for_each_element(x.shape, args.parameters.as<ReducedAxes>().axes, [&](int64_t element, int64_t result) {
      totals[result] = op.real(totals[result], load_double(dtype, x.data, element));
    });
    for (int64_t i = 0; i < std::ssize(totals); ++i) {
      store_double(dtype, y.data, i, totals[i] / static_cast<double>(divisor));
    }
    return;
  }
  std::vector<int64_t> totals(y.count(), integer_start(reduction, dtype));
  for_each_element(x.shape, args.parameters.as<ReducedAxes>().axes, [&](int64_t element, int64_t result) {
    totals[result] = op.integer(totals[result], load_int(dtype, x.data, element), dtype);
  });
  const auto divide = scalar_op("Div").integer;
  for (int64_t i = 0; i < std::ssize(totals); ++i)
    store_int(dtype, y.data, i, divide(totals[i], divisor, dtype));
}

template <const Reduction& kReduction>
OpDef reduce_op(std::string_view name, double (*bound)(const BoundArgs&) = nullptr) {
  return {.name = name,
          .kind = OpKind::kReduction,
          .max_inputs = 2,
          .roles = {kDataInput, kParameterInput},
          .defaults = {{"keepdims", int64_t{1}}, {"noop_with_empty_axes", int64_t{0}}},
          .rule = [](RuleContext& node) { reduce_rule(kReduction, node); },
          .reference = [](const ReferenceArgs& args) { reduce_reference(kReduction, args); },
          .bound = bound};
}

void cumulative_rule(RuleContext& node) {
  node.require(node.dtype(0) != DType::kBool, "the op does not take bool");
  require_one_element(node, 1);
  node.set_dims(0, node.dims(0));
  node.set_parameters(Axis{node.wrap_axis(node.integers(1).at(0), node.rank(0))});
}

void cumulative_reference(const Reduction& reduction, const ReferenceArgs& args) {
  const ScalarOp& op = scalar_op(reduction.op);
  const Tensor& x = args.inputs[0];
  const Tensor& y = args.outputs[0];
  const AroundAxis around(x.shape, args.axis());
  const bool exclusive = args.attributes.integer("exclusive") != 0;
  const bool reverse = args.attributes.integer("reverse") != 0;
  for (int64_t line = 0; line < around.outer * around.inner; ++line) {
    double real = reduction.start;
    auto integer = static_cast<int64_t>(reduction.start);
    for (int64_t i = 0; i < around.size; ++i) {
      const int64_t at =
          around.at(line / around.inner, reverse ? around.size - 1 - i : i, line % around.inner);
      if (is_float(x.dtype)) {
        const double before = std::exchange(real, op.real(real, load_double(x.dtype, x.data, at)));
        store_double(y.dtype, y.data, at, exclusive ? before : real);
      } else {
        const int64_t before =
            std::exchange(integer, op.integer(integer, load_int(x.dtype, x.data, at), x.dtype));
        store_int(y.dtype, y.data, at, exclusive ? before : integer);
      }
    }
  }
}

template <const Reduction& kReduction>
OpDef cumulative_op(std::string_view name) {
  return {.name = name,
          .min_inputs = 2,
          .max_inputs = 2,
          .roles = {kDataInput, kParameterInput},
          .defaults = {{"exclusive", int64_t{0}}, {"reverse", int64_t{0}}},
          .rule = cumulative_rule,
          .reference = [](const ReferenceArgs& args) { cumulative_reference(kReduction, args); }};
}

}  // namespace

std::vector<OpDef> reduce_ops() {
  return {reduce_op<kSum>("ReduceSum"),
          reduce_op<kMean>("ReduceMean", bound_by_first_input),
          reduce_op<kProduct>("ReduceProd"),
          reduce_op<kMax>("ReduceMax", bound_by_first_input),
          reduce_op<kMin>("ReduceMin", bound_by_first_input),
          cumulative_op<kSum>("CumSum"),
          cumulative_op<kProduct>("CumProd")};
}

}  // namespace npurt
