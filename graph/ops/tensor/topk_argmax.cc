// Ops that find elements by their values: ArgMax, ArgMin, TopK, NonZero and Unique.
#include <algorithm>
#include <bit>
#include <cmath>
#include <numeric>

#include "formats/element.h"
#include "graph/ops/iteration.h"
#include "graph/ops/rule_parts.h"

namespace npurt {
namespace {

constexpr uint64_t kNaNKey = ~uint64_t{0};

// A number that orders as the element does, whatever the dtype. The zeros are equal, and NaN is largest.
uint64_t order_key(const Tensor& x, int64_t index) {
  constexpr uint64_t kSign = uint64_t{1} << 63;
  if (!is_float(x.dtype)) {
    const auto bits = static_cast<uint64_t>(load_int(x.dtype, x.data, index));
    return is_signed_integer(x.dtype) ? bits ^ kSign : bits;
  }
  const double value = load_double(x.dtype, x.data, index);
  if (std::isnan(value)) return kNaNKey;
  const auto bits = std::bit_cast<uint64_t>(std::fabs(value));
  return value < 0 ? kSign - bits : kSign + bits;
}

int attribute_axis(RuleContext& node) {
  return node.wrap_axis(node.attributes().integer("axis"), node.rank(0));
}

void arg_rule(RuleContext& node) {
  node.set_dtype(0, DType::kI64);
  const int axis = attribute_axis(node);
  Dims dims = node.dims(0);
  dims[axis] = 1;
  if (node.attributes().integer("keepdims") == 0) dims.erase(dims.begin() + axis);
  node.set_dims(0, std::move(dims));
  node.set_parameters(Axis{axis});
}

// As in NumPy, a NaN wins whichever extreme is sought.
template <bool kLargest>
void arg_reference(const ReferenceArgs& args) {
  const Tensor& x = args.inputs[0];
  const AroundAxis around(x.shape, args.axis());
  if (around.size == 0) fail(ErrorCode::kInvalidArgument, "an empty axis has no extreme element");
  const bool takes_last = args.attributes.integer("select_last_index") != 0;
  for (int64_t line = 0; line < around.outer * around.inner; ++line) {
    uint64_t best = 0;
    for (int64_t i = 0; i < around.size; ++i) {
      uint64_t key = order_key(x, around.at(line / around.inner, i, line % around.inner));
      if (!kLargest && !(key == kNaNKey && is_float(x.dtype))) key = ~key;
      if (i > 0 && (key < best || (key == best && !takes_last))) continue;
      best = key;
      args.outputs[0].as<int64_t>()[line] = i;
    }
  }
}

void top_k_rule(RuleContext& node) {
  node.set_dtype(1, DType::kI64);
  require_one_element(node, 1);
  const int axis = attribute_axis(node);
  Dims dims = node.dims(0);
  dims[axis] = size_or_unknown(node, [&] { return node.contents(1).at(0); });
  node.require(node.env().expect_at_least(node.dims(0)[axis], dims[axis]), "k exceeds the size of the axis");
  node.set_dims(0, dims);
  node.set_dims(1, dims);
  node.set_parameters(Axis{axis});
}

// The result is always sorted, and equal elements keep their order.
void top_k_reference(const ReferenceArgs& args) {
  const Tensor& x = args.inputs[0];
  const AroundAxis from(x.shape, args.axis());
  const AroundAxis to(args.outputs[0].shape, args.axis());
  const uint64_t flip = args.attributes.integer("largest") != 0 ? ~uint64_t{0} : 0;
  std::vector<std::pair<uint64_t, int64_t>> ranked(from.size);
  for (int64_t outer = 0; outer < from.outer; ++outer) {
    for (int64_t inner = 0; inner < from.inner; ++inner) {
      for (int64_t i = 0; i < from.size; ++i) ranked[i] = {order_key(x, from.at(outer, i, inner)) ^ flip, i};
      std::partial_sort(ranked.begin(), ranked.begin() + to.size, ranked.end());
      for (int64_t i = 0; i < to.size; ++i) {
        copy_elements(x, from.at(outer, ranked[i].second, inner), args.outputs[0], to.at(outer, i, inner), 1);
        args.outputs[1].as<int64_t>()[to.at(outer, i, inner)] = ranked[i].second;
      }
    }
  }
}

// Gives the coordinates as [rank, capacity], padded with zeros, and their number as [1].
void non_zero_rule(RuleContext& node) {
  node.set_dtype(0, DType::kI64);
  node.set_dtype(1, DType::kI64);
  node.set_dims(1, {1});
  node.set_rank(0, 2);
  node.set_dims(0, {node.rank(0), product(node.dims(0))});
}

void non_zero_reference(const ReferenceArgs& args) {
  const Tensor& x = args.inputs[0];
  const int64_t capacity = x.count();
  fill_zeros(args.outputs[0]);
  int64_t found = 0;
  Shape index(x.rank());
  for (int64_t element = 0; element < capacity; ++element, next_index(index, x.shape)) {
    if (load_double(x.dtype, x.data, element) == 0) continue;
    for (int axis = 0; axis < x.rank(); ++axis)
      args.outputs[0].as<int64_t>()[axis * capacity + found] = index[axis];
    ++found;
  }
  *args.outputs[1].as<int64_t>() = found;
}

// Groups equal slices along the axis. Gives each group's first slice, each slice's group, each group's size
// (all as long as the axis, padded with zeros) and the number of groups as [1].
void unique_rule(RuleContext& node) {
  for (int output = 0; output < 4; ++output) node.set_dtype(output, DType::kI64);
  node.set_dims(3, {1});
  for (int output = 0; output < 3; ++output) node.set_rank(output, 1);
  const int axis = attribute_axis(node);
  for (int output = 0; output < 3; ++output) node.set_dims(output, {node.dims(0)[axis]});
  node.set_parameters(Axis{axis});
}

// The slices of each group in ascending order, and the groups in the order of their values.
std::vector<Shape> equal_slices(const Tensor& x, const AroundAxis& around) {
  const auto less = [&](int64_t a, int64_t b) {
    for (int64_t i = 0; i < around.outer * around.inner; ++i) {
      const uint64_t left = order_key(x, around.at(i / around.inner, a, i % around.inner));
      const uint64_t right = order_key(x, around.at(i / around.inner, b, i % around.inner));
      if (left != right) return left < right;
    }
    return false;
  };
  Shape order(around.size);
  std::iota(order.begin(), order.end(), 0);
  std::stable_sort(order.begin(), order.end(), less);
  std::vector<Shape> groups;
  for (const int64_t slice : order) {
    if (groups.empty() || less(groups.back()[0], slice)) groups.emplace_back();
    groups.back().push_back(slice);
  }
  return groups;
}

void unique_reference(const ReferenceArgs& args) {
  const Tensor& x = args.inputs[0];
  std::vector<Shape> groups = equal_slices(x, AroundAxis(x.shape, args.axis()));
  if (args.attributes.integer("sorted") == 0) std::sort(groups.begin(), groups.end());
  for (const Tensor& output : args.outputs) fill_zeros(output);
  for (int64_t group = 0; group < std::ssize(groups); ++group) {
    args.outputs[0].as<int64_t>()[group] = groups[group][0];
    for (const int64_t slice : groups[group]) args.outputs[1].as<int64_t>()[slice] = group;
    args.outputs[2].as<int64_t>()[group] = std::ssize(groups[group]);
  }
  *args.outputs[3].as<int64_t>() = std::ssize(groups);
}

}  // namespace

std::vector<OpDef> topk_argmax_ops() {
  const Attributes arg{{"axis", int64_t{0}}, {"keepdims", int64_t{1}}, {"select_last_index", int64_t{0}}};
  const Attributes top_k{{"axis", int64_t{-1}}, {"largest", int64_t{1}}, {"sorted", int64_t{1}}};
  const Attributes unique{{"axis", int64_t{0}}, {"sorted", int64_t{1}}};
  return {
      {.name = "ArgMax", .defaults = arg, .rule = arg_rule, .reference = arg_reference<true>},
      {.name = "ArgMin", .defaults = arg, .rule = arg_rule, .reference = arg_reference<false>},
      {.name = "TopK",
       .min_inputs = 2,
       .max_inputs = 2,
       .roles = {kDataInput, kParameterInput},
       .outputs = 2,
       .defaults = top_k,
       .rule = top_k_rule,
       .reference = top_k_reference},
      {.name = "NonZero", .outputs = 2, .rule = non_zero_rule, .reference = non_zero_reference},
      {.name = "Unique",
       .outputs = 4,
       .defaults = unique,
       .rule = unique_rule,
       .reference = unique_reference},
  };
}

}  // namespace npurt
