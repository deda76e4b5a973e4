// Ops that read, change, join or pad a tensor's axes. Those that only move elements ignore scales, as
// LiteRT's do.
#include <algorithm>
#include <numeric>

#include "graph/compose/expectations.h"
#include "graph/compose/folding.h"
#include "importers/tflite/lowering.h"

namespace npurt::tflite {
namespace {

// An image's own sizes, without moving it.
ValueId sizes_of(Lowering& node, int input) {
  const Operand source = node.operand(input);
  node.require(source.value != kNoValue, "input {} is a resource", input);
  if (!source.is_channels_first) return node.shape(source.value);
  return node.add("Gather",
                  {node.shape(source.value), node.list(channels_last_order(node.rank(source.value)))});
}

void lower_shape(Lowering& node) { node.result(sizes_of(node, 0)); }
void lower_rank(Lowering& node) { node.result(node.size(sizes_of(node, 0), 0)); }

// Old files have the sizes in the options, where [0] stands for a scalar.
void lower_reshape(Lowering& node) {
  if (node.has(1) && node.input_rank(1) == 1 && dtype_of(node.input_tensor(1)) == DType::kI32)
    return node.result(node.reshape(node.input(0), node.indices(1)));
  const Shape sizes = node.reader().numbers(node.options<fb::Reshape>().new_shape());
  node.result(node.reshape(node.input(0), node.list(sizes == Shape{0} ? Shape() : sizes)));
}

void lower_squeeze(Lowering& node) {
  Shape axes = node.reader().numbers(node.options<fb::Squeeze>().axes());
  for (int64_t& axis : axes) axis = node.axis(axis, node.input_rank(0));
  std::ranges::sort(axes);
  axes.erase(std::unique(axes.begin(), axes.end()), axes.end());
  node.result(node.add("Squeeze", {node.input(0), axes.empty() ? kNoValue : node.list(axes)}));
}

void lower_expand_dims(Lowering& node) { node.result(node.unsqueeze(node.input(0), {node.integer(1)})); }

void lower_transpose(Lowering& node) {
  Shape order = node.integers(1);
  for (int64_t& axis : order) axis = node.axis(axis, static_cast<int>(order.size()));
  node.result(node.transpose(node.input(0), order));
}

// Old uint8 models join tensors of different scales.
void lower_concatenation(Lowering& node) {
  const auto& options = node.options<fb::Concatenation>();
  node.follow_layout(0, node.input_count());
  std::vector<ValueId> parts;
  for (int input = 0; input < node.input_count(); ++input) parts.push_back(node.real(input));
  node.result(activate(node, options.activation(),
                       node.concat(parts, node.axis(options.axis(), node.input_rank(0)))));
}

void lower_pack(Lowering& node) {
  const int64_t axis = node.options<fb::Pack>().axis();
  std::vector<ValueId> parts;
  for (int input = 0; input < node.input_count(); ++input)
    parts.push_back(node.unsqueeze(node.input(input), {axis}));
  node.result(node.concat(parts, axis));
}

void lower_tile(Lowering& node) { node.result(node.add("Tile", {node.input(0), node.indices(1)})); }

void lower_broadcast_to(Lowering& node) {
  const ValueId y = node.add("Expand", {node.input(0), node.indices(1)});
  node.result(expect_sizes(node, y, "the broadcast shape", node.shape(y), {node.indices(1)}));
}

void lower_broadcast_args(Lowering& node) {
  const ValueId first = node.add("Expand", {node.scalar(DType::kBool, 0), node.indices(0)});
  node.result(node.shape(node.add("Expand", {first, node.indices(1)})));
}

void lower_fill(Lowering& node) {
  node.result(node.add("Expand", {node.reshape_to(node.input(1), {}), node.indices(0)}));
}

// Like LiteRT's, each run draws other numbers.
void lower_random(Lowering& node) {
  node.result(node.add("Random", {node.indices(0), node.subgraph().draft().iteration_key()},
                       {{"dtype", static_cast<int64_t>(dtype_of(node.output_tensor()))},
                        {"normal", int64_t{node.op() == "RANDOM_STANDARD_NORMAL"}},
                        {"per_run", int64_t{1}},
                        {"seed", node.subgraph().state().next_seed++}}));
}

void lower_range(Lowering& node) {
  node.result(node.add("Range", {node.input(0), node.input(1), node.input(2)}));
}

// The file has a row (before, after) for each axis. An image that is padded round its pixels alone is about
// to be convolved, and a rewrite then folds the padding in.
ValueId pads_of(Lowering& node) {
  const int rank = node.input_rank(0);
  if (!folded_tensor(node, node.input(1)))
    return node.reshape_to(node.transpose(node.indices(1), {1, 0}), {-1});
  const Shape rows = node.integers(1);
  node.require(std::ssize(rows) == 2 * rank, "it needs two pads for each of {} axes", rank);
  node.require(rows.empty() || std::ranges::min(rows) >= 0, "a pad is negative");
  node.follow_layout(0, 1);
  if (rank == 4 && rows[0] + rows[1] + rows[6] + rows[7] == 0) node.work_on_images();
  Shape pads(rows.size());
  for (int axis = 0; axis < rank; ++axis) {
    pads[node.axis(axis, rank)] = rows[2 * axis];
    pads[rank + node.axis(axis, rank)] = rows[2 * axis + 1];
  }
  return node.list(pads);
}

void lower_pad(Lowering& node) {
  node.ignore_scales();
  const ValueId pads = pads_of(node);
  const ValueId filler = node.has(2) ? node.reshape_to(node.real(2), {}) : kNoValue;
  node.result(node.add("Pad", {node.real(0), pads, filler}));
}

// A symmetric padding repeats the edge, which a reflection leaves out.
void lower_mirror_pad(Lowering& node) {
  const ValueId pads = pads_of(node);
  ValueId x = node.data(0);
  if (!node.options<fb::MirrorPad>().is_symmetric())
    return node.result(node.add("Pad", {x, pads}, {{"mode", "reflect"}}));
  const int rank = node.input_rank(0);
  for (int64_t axis = 0; axis < rank; ++axis) {
    const ValueId before = node.add("Gather", {pads, node.index(axis)});
    const ValueId after = node.add("Gather", {pads, node.index(rank + axis)});
    if (node.known_integer(before) == 0 && node.known_integer(after) == 0) continue;
    const ValueId size = node.size(x, axis);
    const ValueId places =
        node.add("Range", {node.add("Neg", {before}), node.add("Add", {size, after}), node.index(1)});
    const ValueId from_left = node.add("Max", {places, node.add("Sub", {node.index(-1), places})});
    const ValueId from_right =
        node.add("Sub", {node.with_scalar("Sub", node.add("Add", {size, size}), 1), places});
    x = node.add("Gather", {x, node.add("Min", {from_left, from_right})},
                 {{"axis", axis}, {"non_negative", int64_t{1}}});
  }
  node.result(x);
}

// The input is [batch, the axes that are cut into blocks..., channels]. Input 2 has their pads or crops.
struct SpatialBlocks {
  explicit SpatialBlocks(Lowering& node)
      : sizes(node.integers(1)),
        count(std::ssize(sizes)),
        axes(count),
        margins(node.reshape_to(node.transpose(node.indices(2), {1, 0}), {-1})) {
    node.require(count > 0 && node.input_rank(0) == count + 2 && std::ranges::min(sizes) > 0,
                 "it needs a positive block size for each axis between the first and the last");
    std::iota(axes.begin(), axes.end(), 1);
  }

  Shape sizes;
  int64_t count;
  Shape axes;
  ValueId margins;
};

void lower_space_to_batch(Lowering& node) {
  const SpatialBlocks blocks(node);
  const ValueId x = node.add("Pad", {node.real(0), blocks.margins, kNoValue, node.list(blocks.axes)});
  const ValueId outer = node.add("Div", {node.shape(x, 1, -1), node.list(blocks.sizes)});
  // [batch, outer 0, block 0, ..., channels] -> [blocks..., batch, outer..., channels]
  std::vector<ValueId> split{node.size_list(x, 0)};
  Shape order(2 * blocks.count + 2, 2 * blocks.count + 1);
  order[blocks.count] = 0;
  for (int64_t i = 0; i < blocks.count; ++i) {
    split.insert(split.end(), {node.slice(outer, 0, i, i + 1), node.list({blocks.sizes[i]})});
    order[i] = 2 * i + 2;
    order[blocks.count + 1 + i] = 2 * i + 1;
  }
  split.push_back(node.size_list(x, -1));
  const ValueId batch = node.add("Mul", {node.size_list(x, 0), node.list({element_count(blocks.sizes)})});
  node.result(node.reshape(node.transpose(node.reshape(x, node.concat(split)), order),
                           node.concat({batch, outer, node.size_list(x, -1)})));
}

void lower_batch_to_space(Lowering& node) {
  const SpatialBlocks blocks(node);
  const ValueId x = node.input(0);
  const ValueId batch = node.add("Div", {node.size_list(x, 0), node.list({element_count(blocks.sizes)})});
  const ValueId split = node.reshape(x, node.concat({node.list(blocks.sizes), batch, node.shape(x, 1)}));
  Shape order{blocks.count};
  for (int64_t i = 0; i < blocks.count; ++i) order.insert(order.end(), {blocks.count + 1 + i, i});
  order.push_back(2 * blocks.count + 1);
  const ValueId grown = node.add("Mul", {node.shape(x, 1, -1), node.list(blocks.sizes)});
  const ValueId y =
      node.reshape(node.transpose(split, order), node.concat({batch, grown, node.size_list(x, -1)}));
  const ValueId ends = node.add("Sub", {grown, node.slice(blocks.margins, 0, blocks.count, kToEnd)});
  node.result(
      node.add("Slice", {y, node.slice(blocks.margins, 0, 0, blocks.count), ends, node.list(blocks.axes)}));
}

}  // namespace

std::vector<LoweringDef> shape_lowerings() {
  return {
      {"BATCH_TO_SPACE_ND", lower_batch_to_space},
      {"BROADCAST_ARGS", lower_broadcast_args},
      {"BROADCAST_TO", lower_broadcast_to},
      {"CONCATENATION", lower_concatenation},
      {.op = "EXPAND_DIMS", .lower = lower_expand_dims, .moves_elements = true},
      {"FILL", lower_fill},
      {"MIRROR_PAD", lower_mirror_pad},
      {"PACK", lower_pack},
      {"PAD", lower_pad},
      {"PADV2", lower_pad},
      {.op = "RANDOM_STANDARD_NORMAL", .lower = lower_random, .limits = "Its seeds are ignored."},
      {.op = "RANDOM_UNIFORM", .lower = lower_random, .limits = "Its seeds are ignored."},
      {"RANGE", lower_range},
      {"RANK", lower_rank},
      {.op = "RESHAPE", .lower = lower_reshape, .moves_elements = true},
      {"SHAPE", lower_shape},
      {"SPACE_TO_BATCH_ND", lower_space_to_batch},
      {.op = "SQUEEZE", .lower = lower_squeeze, .moves_elements = true},
      {"TILE", lower_tile},
      {.op = "TRANSPOSE", .lower = lower_transpose, .moves_elements = true},
  };
}

}  // namespace npurt::tflite
