// Ops that change only a tensor's sizes, and Shape, which reads only those.
#include <algorithm>

#include "graph/ops/iteration.h"
#include "graph/ops/rule_parts.h"

namespace npurt {
namespace {

void copy_reference(const ReferenceArgs& args) {
  copy_elements(args.inputs[0], 0, args.outputs[0], 0, args.outputs[0].count());
}

void finish_reshape(RuleContext& node, Dims dims) {
  node.set_dims(0, std::move(dims));
  if (node.value(0).contents) node.set_contents(0, *node.value(0).contents);
}

void identity_rule(RuleContext& node) { finish_reshape(node, node.dims(0)); }

// What one entry of a Reshape's target stands for; -1 stays as it is.
Dim target_size(RuleContext& node, const Dim& entry, size_t axis) {
  const std::optional<Dims>& input = node.value(0).dims;
  // An entry that equals the input's size means that size whether or not it is 0.
  if (input && axis < input->size() && entry == (*input)[axis]) return entry;
  if (node.env().less(entry, 0)) {
    node.require(node.env().equal(entry, -1), "the target has a size below -1");
    return -1;
  }
  if (node.attributes().integer("allowzero") != 0 || node.env().less(0, entry)) return entry;
  node.require(axis < node.dims(0).size(), "the target copies axis {}, which the input lacks", axis);
  return node.dims(0)[axis];
}

// Whether a computed entry can be 0 for an empty input, and then copy a size that is not 0. Proofs take every
// symbol to be positive, so they miss that.
bool may_copy_other_size(RuleContext& node, const Dims& target) {
  if (!node.env().is_proving() || node.attributes().integer("allowzero") != 0) return false;
  const Dims& input = node.dims(0);
  for (size_t axis = 0; axis < std::min(target.size(), input.size()); ++axis) {
    const Dim& entry = target[axis];
    if (entry.is_constant() || entry == input[axis] || !exact_div(product(input), entry)) continue;
    const std::optional<Dim> factor = input[axis] == 0 ? Dim(0) : exact_div(entry, input[axis]);
    if (!(factor && factor->is_constant()) && !exact_div(input[axis], entry)) return true;
  }
  return false;
}

Dim remaining_size(RuleContext& node, const Dims& target, const Dim& others) {
  const Dim count = product(node.dims(0));
  node.require(node.env().expect_at_least(others, 1), "a size of -1 beside a size of 0 is ambiguous");
  if (may_copy_other_size(node, target)) throw Undecided{};
  return floor_div(count, others);
}

void reshape_rule(RuleContext& node) {
  require_indices(node, 1);
  const std::optional<Dims> target = contents_if_known(node, 1);
  if (!target) {
    node.set_rank(0, list_length(node, 1));
    throw Undecided{1};
  }
  Dims dims;
  for (const Dim& entry : *target) {
    dims.push_back(size_or_unknown(node, [&] { return target_size(node, entry, dims.size()); }));
  }
  node.require(std::ranges::count(dims, Dim(-1)) <= 1, "the target has more than one -1");
  if (const auto open = std::ranges::find(dims, Dim(-1)); open != dims.end()) {
    *open = 1;
    *open = size_or_unknown(node, [&] { return remaining_size(node, *target, product(dims)); });
  }
  node.set_dims(0, dims);
  if (!node.env().expect_equal(product(dims), product(node.dims(0)))) {
    fail(ErrorCode::kInvalidArgument, "the elements do not fit the target {}", node.env().text(*target));
  }
  finish_reshape(node, std::move(dims));
}

void squeeze_rule(RuleContext& node) {
  const Dims& input = node.dims(0);
  std::vector<bool> dropped(input.size());
  if (node.has(1)) {
    if (!node.value(1).contents) node.set_rank(0, std::max(node.rank(0) - list_length(node, 1), 0));
    for (const int64_t axis : distinct_axes(node, node.integers(1), node.rank(0))) {
      node.require(node.env().expect_equal(input[axis], 1), "axis {} is not of size 1", axis);
      dropped[axis] = true;
    }
  } else {
    for (size_t axis = 0; axis < input.size(); ++axis) dropped[axis] = node.env().equal(input[axis], 1);
  }
  Dims dims;
  for (size_t axis = 0; axis < input.size(); ++axis) {
    if (!dropped[axis]) dims.push_back(input[axis]);
  }
  finish_reshape(node, std::move(dims));
}

void unsqueeze_rule(RuleContext& node) {
  const int rank = node.rank(0) + list_length(node, 1);
  if (!node.value(1).contents) node.set_rank(0, rank);
  std::vector<int64_t> axes = distinct_axes(node, node.integers(1), rank);
  std::ranges::sort(axes);
  Dims dims = node.dims(0);
  for (const int64_t axis : axes) dims.insert(dims.begin() + axis, 1);
  finish_reshape(node, std::move(dims));
}

void flatten_rule(RuleContext& node) {
  if (!node.value(0).dims) node.set_rank(0, 2);
  const std::span<const Dim> input = node.dims(0);
  const int64_t given = node.attributes().integer("axis");
  const int axis = given == node.rank(0) ? node.rank(0) : node.wrap_axis(given, node.rank(0));
  finish_reshape(node, {product(input.first(axis)), product(input.subspan(axis))});
}

// Its Axis is the first that it lists.
void shape_rule(RuleContext& node) {
  node.set_dtype(0, DType::kI64);
  if (!node.value(0).dims) node.set_rank(0, 1);
  const Dims& input = node.dims(0);
  const auto bound = [&](std::string_view name) {
    const int64_t axis = node.attributes().integer(name);
    return std::clamp<int64_t>(axis < 0 ? axis + node.rank(0) : axis, 0, node.rank(0));
  };
  const int64_t start = bound("start");
  const int64_t end = std::max(start, bound("end"));
  node.set_dims(0, {end - start});
  node.set_parameters(Axis{start});
  node.set_contents(0, Dims(input.begin() + start, input.begin() + end));
}

void shape_reference(const ReferenceArgs& args) {
  const Tensor& sizes = args.outputs[0];
  std::copy_n(args.inputs[0].shape.begin() + args.axis(), sizes.count(), sizes.as<int64_t>());
}

}  // namespace

std::vector<OpDef> reshape_ops() {
  return {
      {.name = "Identity", .kind = OpKind::kReshape, .rule = identity_rule, .reference = copy_reference},
      {.name = "Reshape",
       .kind = OpKind::kReshape,
       .min_inputs = 2,
       .max_inputs = 2,
       .roles = {kDataInput, kParameterInput},
       .defaults = {{"allowzero", int64_t{0}}},
       .rule = reshape_rule,
       .reference = copy_reference},
      {.name = "Squeeze",
       .kind = OpKind::kReshape,
       .max_inputs = 2,
       .roles = {kDataInput, kParameterInput},
       .rule = squeeze_rule,
       .reference = copy_reference},
      {.name = "Unsqueeze",
       .kind = OpKind::kReshape,
       .min_inputs = 2,
       .max_inputs = 2,
       .roles = {kDataInput, kParameterInput},
       .rule = unsqueeze_rule,
       .reference = copy_reference},
      {.name = "Flatten",
       .kind = OpKind::kReshape,
       .defaults = {{"axis", int64_t{1}}},
       .rule = flatten_rule,
       .reference = copy_reference},
      {.name = "Shape",
       .roles = {InputRole::kSizes},
       .defaults = {{"start", int64_t{0}}, {"end", std::numeric_limits<int64_t>::max()}},
       .rule = shape_rule,
       .reference = shape_reference},
  };
}

}  // namespace npurt
