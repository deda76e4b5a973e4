// Ops that reorder, repeat or join whole axes.
#include <algorithm>

#include "graph/ops/iteration.h"
#include "graph/ops/rule_parts.h"

namespace npurt {
namespace {

void transpose_reference(const ReferenceArgs& args) {
  const Shape dense = dense_strides(args.inputs[0].shape);
  Shape strides;
  for (const int64_t axis : args.parameters.as<Permutation>().order) strides.push_back(dense[axis]);
  copy_strided(args.outputs[0].shape, {args.inputs[0], 0, strides}, whole(args.outputs[0]));
}

void transpose_rule(RuleContext& node) {
  std::vector<int64_t> perm = node.attributes().integers("perm");
  if (!node.value(0).dims && !perm.empty()) node.set_rank(0, static_cast<int>(perm.size()));
  const int rank = node.rank(0);
  if (perm.empty()) {
    for (int axis = rank; axis-- > 0;) perm.push_back(axis);
  }
  node.require(std::ssize(perm) == rank, "perm lists {} axes", perm.size());
  perm = distinct_axes(node, perm, rank);
  Dims dims;
  for (const int64_t axis : perm) dims.push_back(node.dims(0)[axis]);
  finish_moving(node, std::move(dims), Parameters(Permutation{perm}), transpose_reference);
}

void expand_reference(const ReferenceArgs& args) {
  const Tensor& x = args.inputs[0];
  const Tensor& y = args.outputs[0];
  copy_strided(y.shape, {x, 0, broadcast_strides(x.shape, y.rank())}, whole(y));
}

// The sizes or counts that input 1 lists; when proving, new symbols where they are not known.
Dims listed_sizes(RuleContext& node) {
  require_indices(node, 1);
  std::optional<Dims> sizes = contents_if_known(node, 1);
  if (!sizes) {
    sizes.emplace(list_length(node, 1));
    for (Dim& size : *sizes) size = node.env().new_symbol("?");
  }
  for (const Dim& size : *sizes) node.require(node.env().expect_at_least(size, 0), "input 1 is negative");
  return *sizes;
}

void expand_rule(RuleContext& node) {
  finish_moving(node, node.broadcast(node.dims(0), listed_sizes(node)), {}, expand_reference);
}

// Each axis of the output is a pair: which copy, and where in it.
void tile_reference(const ReferenceArgs& args) {
  const Tensor& x = args.inputs[0];
  const Tensor& y = args.outputs[0];
  const Shape dense = dense_strides(x.shape);
  Shape sizes;
  Shape strides;
  for (int axis = 0; axis < x.rank(); ++axis) {
    sizes.insert(sizes.end(), {y.shape[axis] / x.shape[axis], x.shape[axis]});
    strides.insert(strides.end(), {0, dense[axis]});
  }
  copy_strided(sizes, {x, 0, strides}, {y, 0, dense_strides(sizes)});
}

void tile_rule(RuleContext& node) {
  Dims dims = listed_sizes(node);
  if (!node.value(0).dims) node.set_rank(0, static_cast<int>(dims.size()));
  node.require(std::ssize(dims) == node.rank(0), "there are {} repeats", dims.size());
  for (size_t axis = 0; axis < dims.size(); ++axis) dims[axis] = dims[axis] * node.dims(0)[axis];
  finish_moving(node, std::move(dims), {}, tile_reference);
}

void concat_reference(const ReferenceArgs& args) {
  const Tensor& y = args.outputs[0];
  const Shape strides = dense_strides(y.shape);
  const int64_t axis = args.axis();
  int64_t offset = 0;
  for (const Tensor& part : args.inputs) {
    if (part.count() == 0) continue;
    copy_strided(part.shape, whole(part), {y, offset, strides});
    offset += part.shape[axis] * strides[axis];
  }
}

// The length that a part adds. An empty list adds none along any axis, as in PyTorch.
Dim length_of_part(const RuleContext& node, const Dims& part) {
  if (part.size() == 1 && part[0] == 0) return 0;
  return part[node.wrap_axis(node.attributes().integer("axis"), static_cast<int>(part.size()))];
}

// It asks nothing of the parts' lengths, so one plan serves a cache whether or not that is empty.
bool parts_fit_at_hints(const RuleContext& node, const std::vector<Dims>& parts) {
  const Shape first = evaluate(parts[0], node.env().hints());
  if (first == Shape{0}) return false;
  return std::ranges::all_of(parts, [&](const Dims& part) {
    Shape sizes = evaluate(part, node.env().hints());
    if (sizes.size() != first.size()) return false;
    const int axis = node.wrap_axis(node.attributes().integer("axis"), static_cast<int>(sizes.size()));
    sizes[axis] = first[axis];
    return sizes == first;
  });
}

// As in ONNX Runtime, a part that adds nothing may have any other sizes. Where none adds any, `first` stays.
void drop_idle_parts(const RuleContext& node, std::vector<Dims>& parts, const Dims& first) {
  ShapeEnv& env = node.env();
  if (!env.is_proving() && parts_fit_at_hints(node, parts)) return;
  std::erase_if(parts, [&](const Dims& part) {
    if (env.is_proving()) return length_of_part(node, part) == 0;
    return env.equal(part.size() == 1 ? part[0] : length_of_part(node, part), 0);
  });
  if (parts.empty()) parts = {first};
}

// A part of open length may turn out empty, so its open sizes alone prove nothing of the result's. Its fixed
// sizes count, and planning holds the result to them. `if_empty` is the size where all parts are, if known.
Dim common_size(const RuleContext& node, const std::vector<Dims>& parts, int axis, int other,
                const Dim* if_empty) {
  ShapeEnv& env = node.env();
  const auto is_sure = [&](const Dims& part) { return !env.is_proving() || part[axis].is_constant(); };
  const auto sure = std::ranges::find_if(parts, is_sure);
  Dim size = (sure != parts.end() ? *sure : parts[0])[other];
  bool is_proved = if_empty != nullptr && *if_empty == size;
  for (const Dims& part : parts) {
    node.require(env.expect_equal(size, part[other]), "the inputs differ on axis {}", other);
    is_proved &= size == part[other];
    if (part[other].is_constant()) size = part[other];
  }
  if (is_proved || sure != parts.end() || size.is_constant()) return size;
  return env.new_symbol(size.as_symbol() ? env.names()[*size.as_symbol()] : "?");
}

void concat_rule(RuleContext& node) {
  std::vector<Dims> parts;
  for (int input = 0; input < node.input_count(); ++input) {
    require_same_dtype(node, 0, input);
    if (node.value(input).dims) parts.push_back(node.dims(input));
  }
  if (parts.empty()) throw Undecided{};
  const bool all_ranked = std::ssize(parts) == node.input_count();
  // The first that is no empty list.
  const Dims first = *std::ranges::max_element(parts, {}, [](const Dims& part) { return part.size(); });
  drop_idle_parts(node, parts, first);
  if (!all_ranked && length_of_part(node, parts[0]) == 0) throw Undecided{};
  const int rank = static_cast<int>(parts[0].size());
  const int axis = node.wrap_axis(node.attributes().integer("axis"), rank);
  Dims dims(rank, 0);
  for (const Dims& part : parts) {
    node.require(std::ssize(part) == rank, "the inputs differ in rank");
    dims[axis] = dims[axis] + part[axis];
  }
  for (int other = 0; other < rank; ++other) {
    if (other != axis)
      dims[other] = common_size(node, parts, axis, other, all_ranked ? &first[other] : nullptr);
  }
  if (!all_ranked) dims[axis] = size_or_unknown(node, []() -> Dim { throw Undecided{}; });
  finish_moving(node, std::move(dims), Parameters(Axis{axis}), concat_reference, node.input_count());
}

}  // namespace

std::vector<OpDef> rearrange_ops() {
  return {
      {.name = "Transpose",
       .kind = OpKind::kTranspose,
       .defaults = {{"perm", Shape{}}},
       .rule = transpose_rule,
       .reference = transpose_reference},
      {.name = "Expand",
       .kind = OpKind::kExpand,
       .min_inputs = 2,
       .max_inputs = 2,
       .roles = {kDataInput, kParameterInput},
       .rule = expand_rule,
       .reference = expand_reference},
      {.name = "Tile",
       .min_inputs = 2,
       .max_inputs = 2,
       .roles = {kDataInput, kParameterInput},
       .rule = tile_rule,
       .reference = tile_reference,
       .element_use = ElementUse::kMoved},
      {.name = "Concat",
       .kind = OpKind::kConcat,
       .max_inputs = OpDef::kAny,
       .defaults = {{"axis", int64_t{0}}},
       .rule = concat_rule,
       .reference = concat_reference},
  };
}

}  // namespace npurt
