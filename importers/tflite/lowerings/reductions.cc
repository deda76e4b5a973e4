// Ops that work along axes: reductions, softmax, running sums and ranks.
#include <algorithm>

#include "graph/compose/softmax.h"
#include "importers/tflite/lowering.h"

namespace npurt::tflite {
namespace {

// An image stays channels-first where the axes that are left come out in the file's order: that is, where the
// channels or all the others but the batch go.
Shape reduced_axes(Lowering& node, const Shape& in_file, bool keeps_axes) {
  const int rank = node.input_rank(0);
  Shape axes;
  for (const int64_t axis : in_file) {
    // A scalar may be reduced along its axis 0.
    if (rank > 0) axes.push_back(node.axis(axis, rank));
  }
  std::ranges::sort(axes);
  axes.erase(std::unique(axes.begin(), axes.end()), axes.end());
  const auto inner = std::ranges::count_if(axes, [](int64_t axis) { return axis > 0; });
  if (keeps_axes || inner >= rank - 2 || std::ranges::count(axes, rank - 1) > 0) node.follow_layout(0, 1);
  for (int64_t& axis : axes) axis = node.axis(axis, rank);
  return axes;
}

void lower_reduction(Lowering& node) {
  const bool keeps_axes = node.options<fb::Reducer>().keep_dims();
  const Shape axes = reduced_axes(node, node.integers(1), keeps_axes);
  const ValueId x = node.real(0);
  const bool is_logical = node.dtype(x) == DType::kBool;
  const ValueId numbers = is_logical ? node.cast(x, DType::kU8) : x;
  const ValueId y = axes.empty() ? numbers : node.reduce(node.core_op(), numbers, axes, keeps_axes);
  if (!keeps_axes && !axes.empty()) node.work_in_file_order();
  node.result(node.cast(y, node.dtype(x)));
}

void lower_arg_extreme(Lowering& node) {
  const Shape axes = reduced_axes(node, {node.integer(1)}, false);
  node.require(axes.size() == 1, "the input is a scalar");
  const ValueId x = node.data(0);
  node.work_in_file_order();
  node.result(node.add(node.core_op(), {x}, {{"axis", axes[0]}, {"keepdims", int64_t{0}}}));
}

int64_t last_axis(Lowering& node) {
  node.follow_layout(0, 1);
  return node.axis(-1, node.input_rank(0));
}

void lower_softmax(Lowering& node) {
  const int64_t axis = last_axis(node);
  const ValueId x = node.real(0);
  node.result(softmax(node, node.scaled(x, node.scalar_like(x, node.options<fb::Softmax>().beta())), axis));
}

void lower_log_softmax(Lowering& node) {
  const int64_t axis = last_axis(node);
  node.result(log_softmax(node, node.real(0), axis));
}

void lower_l2_normalization(Lowering& node) {
  constexpr float kLeastNorm = 1e-6F;
  const int64_t axis = last_axis(node);
  const ValueId x = node.real(0);
  const ValueId norm = node.add("Sqrt", {node.reduce("ReduceSum", node.add("Mul", {x, x}), {axis}, true)});
  const ValueId y = node.add("Div", {x, node.with_scalar("Max", norm, kLeastNorm)});
  node.result(activate(node, node.options<fb::L2Norm>().activation(), y));
}

void lower_cumsum(Lowering& node) {
  const auto& options = node.options<fb::Cumsum>();
  node.result(
      node.add("CumSum", {node.real(0), node.index(node.integer(1))},
               {{"exclusive", int64_t{options.exclusive()}}, {"reverse", int64_t{options.reverse()}}}));
}

void lower_top_k(Lowering& node) {
  const std::vector<ValueId> best = node.add_multi(
      "TopK", {node.input(0), node.reshape_to(node.indices(1), {1})}, {{"axis", int64_t{-1}}}, 2);
  node.set_output(0, best[0]);
  node.set_output(1, best[1]);
}

}  // namespace

std::vector<LoweringDef> reduction_lowerings() {
  return {
      {"ARG_MAX", lower_arg_extreme, "ArgMax"},
      {"ARG_MIN", lower_arg_extreme, "ArgMin"},
      {"CUMSUM", lower_cumsum},
      {"L2_NORMALIZATION", lower_l2_normalization},
      {"LOG_SOFTMAX", lower_log_softmax},
      {"MEAN", lower_reduction, "ReduceMean"},
      {"REDUCE_ALL", lower_reduction, "ReduceMin"},
      {"REDUCE_ANY", lower_reduction, "ReduceMax"},
      {"REDUCE_MAX", lower_reduction, "ReduceMax"},
      {"REDUCE_MIN", lower_reduction, "ReduceMin"},
      {"REDUCE_PROD", lower_reduction, "ReduceProd"},
      {"SOFTMAX", lower_softmax},
      {"SUM", lower_reduction, "ReduceSum"},
      {"TOPK_V2", lower_top_k},
  };
}

}  // namespace npurt::tflite
