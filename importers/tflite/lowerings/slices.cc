// Ops that take parts of a tensor. They ignore scales, as LiteRT's do.
#include <bit>

#include "graph/compose/expectations.h"
#include "importers/tflite/lowering.h"

namespace npurt::tflite {
namespace {

// A size of -1 reaches the end.
void lower_slice(Lowering& node) {
  node.follow_layout(0, 1);
  const int rank = node.input_rank(0);
  const ValueId x = node.data(0);
  Shape axes(rank);
  for (int axis = 0; axis < rank; ++axis) axes[axis] = node.axis(axis, rank);
  const ValueId whole = node.add("Gather", {node.shape(x), node.list(axes)});
  const ValueId starts = node.indices(1);
  const ValueId given = node.indices(2);
  const ValueId sizes =
      node.add("Where", {node.with_scalar("Equal", given, -1), node.add("Sub", {whole, starts}), given});
  const ValueId y = node.add("Slice", {x, starts, node.add("Add", {starts, sizes}), node.list(axes)});
  node.result(
      expect_sizes(node, y, "the slice", node.add("Gather", {node.shape(y), node.list(axes)}), {sizes}));
}

// Each entry of the three lists is a range of one axis, an index that removes it, a new axis or an ellipsis.
void lower_strided_slice(Lowering& node) {
  const auto& options = node.options<fb::StridedSlice>();
  const Shape steps = node.integers(3);
  const int entries = static_cast<int>(steps.size());
  node.require(entries < 32, "it has {} entries", entries);
  const uint32_t used = (uint32_t{1} << entries) - 1;
  const uint32_t ellipsis = options.ellipsis_mask() & used;
  const uint32_t added = options.new_axis_mask() & used & ~ellipsis;
  const uint32_t removed = options.shrink_axis_mask() & used & ~ellipsis & ~added;
  const int rank = node.input_rank(0);
  const int skipped = rank - entries + std::popcount(added | ellipsis);
  node.require(skipped >= 0 && std::popcount(ellipsis) <= 1, "its entries do not suit {} axes", rank);
  if ((added | removed) == 0) node.follow_layout(0, 1);

  ValueId x = node.data(0);
  const ValueId begins = node.indices(1);
  const ValueId ends = options.end_is_offset() ? node.add("Add", {begins, node.indices(2)}) : node.indices(2);
  // They go from the last entry, so that the axes before it keep their numbers.
  int axis = ellipsis == 0 ? rank - skipped : rank;
  for (int entry = entries - 1; entry >= 0; --entry) {
    const auto is_in = [&](uint32_t mask) { return (mask >> entry & 1) != 0; };
    if (is_in(added)) {
      x = node.unsqueeze(x, {axis});
      continue;
    }
    axis -= is_in(ellipsis) ? skipped : 1;
    if (is_in(ellipsis)) continue;
    const int64_t step = steps[entry];
    const int64_t along = node.axis(axis, rank);
    const ValueId begin = is_in(options.begin_mask()) ? node.list({step > 0 ? 0 : -1})
                                                      : node.slice(begins, 0, entry, entry + 1);
    if (!is_in(removed)) {
      if (is_in(options.begin_mask()) && is_in(options.end_mask()) && step == 1) continue;
      const ValueId end = is_in(options.end_mask()) ? node.list({step > 0 ? kToEnd : -kToEnd})
                                                    : node.slice(ends, 0, entry, entry + 1);
      // Going backwards from before the first element gives nothing, where Slice would begin at that element.
      const bool may_miss =
          step < 0 && !is_in(options.begin_mask()) && node.known_integer(begin).value_or(-1) < 0;
      const ValueId misses =
          may_miss ? node.with_scalar("Less", node.add("Add", {begin, node.size_list(x, along)}), 0)
                   : kNoValue;
      x = node.add("Slice", {x, begin, may_miss ? node.add("Where", {misses, node.list({0}), end}) : end,
                             node.list({along}), node.list({step})});
    } else if (const std::optional<int64_t> index = node.known_integer(begin)) {
      x = node.squeeze(node.slice(x, along, *index, *index == -1 ? kToEnd : *index + 1), {along});
    } else {
      x = node.add("Gather", {x, node.reshape_to(begin, {})}, {{"axis", along}});
    }
  }
  node.result(x);
}

// `sizes` lists the parts' lengths.
void split(Lowering& node, ValueId x, int64_t axis, const std::vector<ValueId>& sizes, bool drops_axis) {
  std::vector<ValueId> bounds{node.list({0})};
  for (const ValueId size : sizes) bounds.push_back(node.add("Add", {bounds.back(), size}));
  const ValueId checked =
      expect_sizes(node, x, "the axis that is split", node.size_list(x, axis), {bounds.back()});
  for (int part = 0; part < std::ssize(sizes); ++part) {
    const ValueId y = node.slice_between(checked, axis, bounds[part], bounds[part + 1]);
    node.set_output(part, drops_axis ? node.squeeze(y, {axis}) : y);
  }
}

void lower_split(Lowering& node) {
  node.follow_layout(1, 2);
  const int64_t axis = node.axis(node.integer(0), node.input_rank(1));
  const ValueId x = node.data(1);
  node.require(node.output_count() > 0, "it has no outputs");
  const ValueId each = node.with_scalar("Div", node.size_list(x, axis), node.output_count());
  split(node, x, axis, std::vector(node.output_count(), each), false);
}

// One size may be -1, for the rest.
void lower_split_v(Lowering& node) {
  node.follow_layout(0, 1);
  const int64_t axis = node.axis(node.integer(2), node.input_rank(0));
  const ValueId x = node.data(0);
  const ValueId given = node.indices(1);
  const ValueId stated = node.reduce("ReduceSum", node.with_scalar("Max", given, 0), {0}, true);
  const ValueId rest = node.add("Sub", {node.size_list(x, axis), stated});
  std::vector<ValueId> sizes;
  for (int part = 0; part < node.output_count(); ++part) {
    const ValueId size = node.slice(given, 0, part, part + 1);
    const std::optional<int64_t> known = node.known_integer(size);
    sizes.push_back(known ? (*known < 0 ? rest : size)
                          : node.add("Where", {node.with_scalar("Less", size, 0), rest, size}));
  }
  split(node, x, axis, sizes, false);
}

void lower_unpack(Lowering& node) {
  const int64_t axis = node.axis(node.options<fb::Unpack>().axis(), node.input_rank(0));
  split(node, node.input(0), axis, std::vector(node.output_count(), node.list({1})), true);
}

void lower_reverse(Lowering& node) {
  node.follow_layout(0, 1);
  ValueId x = node.data(0);
  for (const int64_t axis : node.integers(1))
    x = node.slice(x, node.axis(axis, node.input_rank(0)), -1, -kToEnd, -1);
  node.result(x);
}

}  // namespace

std::vector<LoweringDef> slice_lowerings() {
  return {
      {"REVERSE_V2", lower_reverse},
      {.op = "SLICE", .lower = lower_slice, .moves_elements = true},
      {"SPLIT", lower_split},
      {"SPLIT_V", lower_split_v},
      {.op = "STRIDED_SLICE", .lower = lower_strided_slice, .moves_elements = true},
      {"UNPACK", lower_unpack},
  };
}

}  // namespace npurt::tflite
