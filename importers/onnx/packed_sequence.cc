#include "importers/onnx/packed_sequence.h"

#include "graph/compose/expectations.h"

namespace npurt::onnx {
namespace {

// The slice bound just behind an axis, which may be negative.
int64_t behind(int64_t axis) { return axis == -1 || axis == kToEnd ? kToEnd : axis + 1; }

ValueId flat(Composer& graph, ValueId x) { return graph.reshape_to(x, {-1}); }

ValueId product_of(Composer& graph, ValueId list) { return graph.reduce("ReduceProd", list, {0}, true); }

ValueId starts_of(Composer& graph, ValueId lengths) {
  return graph.add("CumSum", {lengths, graph.index(0)}, {{"exclusive", int64_t{1}}});
}

ValueId ones(Composer& graph, ValueId sizes) { return graph.add("Expand", {graph.index(1), sizes}); }

// Seen as [outer, total, inner] around an axis, a whole tensor has the same rows of `inner` elements as its
// packed parts, in another order.
struct Rows {
  ValueId matrix;  // [outer total, inner], as a list of sizes.
  ValueId places;  // For each row of the whole, which row of the packed data it is.
};

Rows rows_of(Composer& graph, ValueId whole_sizes, int64_t axis, ValueId lengths) {
  const ValueId outer = product_of(graph, graph.slice(whole_sizes, 0, 0, axis));
  const ValueId inner = product_of(graph, graph.slice(whole_sizes, 0, behind(axis), kToEnd));
  const ValueId total = graph.reduce("ReduceSum", lengths, {0}, true);
  const ValueId starts = starts_of(graph, lengths);

  // A position along the axis belongs to the part whose number is that of the ends up to it.
  const ValueId zeros = graph.add("Expand", {graph.index(0), graph.with_scalar("Add", total, 1)});
  const ValueId ends = graph.add(
      "ScatterElements", {zeros, graph.add("Add", {starts, lengths}), ones(graph, graph.shape(lengths))},
      {{"reduction", "add"}});
  const ValueId part = graph.first(graph.add("CumSum", {ends, graph.index(0)}), 0, total);

  // Row (o, j) lies at start outer + o length + (j - start).
  const ValueId start = graph.add("Gather", {starts, part});
  const ValueId within = graph.add("Sub", {graph.iota(total), start});
  const ValueId first = graph.add("Add", {graph.add("Mul", {start, outer}), within});
  const ValueId steps =
      graph.add("Mul", {graph.unsqueeze(graph.iota(outer), {1}), graph.add("Gather", {lengths, part})});
  return {graph.concat({graph.add("Mul", {outer, total}), inner}),
          flat(graph, graph.add("Add", {first, steps}))};
}

ValueId sizes_with_rank(Composer& graph, ValueId sizes, ValueId rank) {
  return graph.reshape(sizes, graph.concat({graph.size_list(sizes, 0), rank}));
}

// The position from the front, as a list of one. It may be that of the end only where `may_be_end`.
ValueId checked_position(Composer& graph, PackedSequence sequence, ValueId position, bool may_be_end) {
  const ValueId given = graph.reshape_to(graph.cast(position, DType::kI64), {1});
  const ValueId length = graph.size_list(sequence.sizes, 0);
  const ValueId at =
      graph.add("Where", {graph.with_scalar("Less", given, 0), graph.add("Add", {given, length}), given});
  const ValueId is_within = graph.add("And", {graph.with_scalar("GreaterOrEqual", at, 0),
                                              graph.add(may_be_end ? "LessOrEqual" : "Less", {at, length})});
  return graph.add("Expect", {at, is_within},
                   {{"message", std::string("the position is outside the sequence")}});
}

// Puts the elements of `middle` in the place of those from `first` up to `end`, which are lists of one.
PackedSequence spliced(Composer& graph, PackedSequence sequence, ValueId first, ValueId end,
                       const std::vector<PackedSequence>& middle) {
  const ValueId counts = graph.reduce("ReduceProd", sequence.sizes, {1}, false);
  const ValueId starts = starts_of(graph, graph.concat({counts, graph.list({0})}));
  const auto splice = [&](ValueId PackedSequence::*member, ValueId from, ValueId to) {
    std::vector<ValueId> parts{graph.first(sequence.*member, 0, from)};
    for (const PackedSequence& part : middle) parts.push_back(part.*member);
    parts.push_back(graph.slice_between(sequence.*member, 0, to, graph.list({kToEnd})));
    return graph.concat(std::move(parts));
  };
  const ValueId data_first = graph.add("Gather", {starts, first});
  const ValueId data_end = graph.add("Gather", {starts, end});
  return {splice(&PackedSequence::data, data_first, data_end), splice(&PackedSequence::sizes, first, end)};
}

}  // namespace

Operand PackedSequence::operand() const {
  if (starts != kNoValue) return {Operand::Kind::kPackedSequence, {data, sizes, starts, end}};
  return {Operand::Kind::kPackedSequence, {data, sizes}};
}

PackedSequence pack(Composer& graph, const Operand& sequence) {
  if (sequence.kind == Operand::Kind::kPackedSequence) {
    const std::vector<ValueId>& values = sequence.values;
    if (!has_starts(sequence)) return {values[0], values[1]};
    return {values[0], values[1], values[2], values[3]};
  }
  if (sequence.sequence().empty()) {
    return {graph.constant(Tensor::allocate(sequence.empty_dtype, {0})),
            graph.constant(Tensor::allocate(DType::kI64, {0, 0}))};
  }
  std::vector<ValueId> data;
  std::vector<ValueId> sizes;
  for (const ValueId element : sequence.values) {
    data.push_back(flat(graph, element));
    sizes.push_back(graph.unsqueeze(graph.shape(element), {0}));
  }
  return {graph.concat(std::move(data)), graph.concat(std::move(sizes))};
}

bool has_starts(const Operand& operand) {
  return operand.kind == Operand::Kind::kPackedSequence && operand.values.size() > 2;
}

PackedSequence with_starts(Composer& graph, PackedSequence sequence) {
  if (sequence.starts != kNoValue) return sequence;
  sequence.starts = starts_of(graph, graph.reduce("ReduceProd", sequence.sizes, {1}, false));
  sequence.end = graph.shape(sequence.data);
  return sequence;
}

PackedSequence with_rank(Composer& graph, PackedSequence sequence, int64_t rank) {
  sequence.sizes = sizes_with_rank(graph, sequence.sizes, graph.list({rank}));
  return sequence;
}

PackedSequence append(Composer& graph, PackedSequence sequence, ValueId element) {
  const ValueId sizes = graph.shape(element);
  const ValueId earlier = sizes_with_rank(graph, sequence.sizes, graph.shape(sizes));
  const ValueId data = flat(graph, element);
  sequence.data = graph.concat({sequence.data, data});
  sequence.sizes = graph.concat({earlier, graph.unsqueeze(sizes, {0})});
  if (sequence.starts != kNoValue) {
    sequence.starts = graph.concat({sequence.starts, sequence.end});
    sequence.end = graph.add("Add", {sequence.end, graph.shape(data)});
  }
  return sequence;
}

ValueId element_at(Composer& graph, PackedSequence sequence, ValueId position) {
  const ValueId at = graph.reshape_to(position, {});
  const ValueId sizes = graph.add("Gather", {sequence.sizes, at});
  const ValueId starts = with_starts(graph, sequence).starts;
  return graph.add("DynamicSlice", {sequence.data, graph.add("Gather", {starts, at}), sizes});
}

PackedSequence insert(Composer& graph, PackedSequence sequence, ValueId element, ValueId position) {
  const ValueId at = checked_position(graph, sequence, position, true);
  sequence.sizes = sizes_with_rank(graph, sequence.sizes, graph.shape(graph.shape(element)));
  return spliced(graph, sequence, at, at, {pack(graph, Operand::of(std::vector{element}))});
}

PackedSequence erase(Composer& graph, PackedSequence sequence, ValueId position) {
  const ValueId at = checked_position(graph, sequence, position, false);
  return spliced(graph, sequence, at, graph.with_scalar("Add", at, 1), {});
}

PackedSequence split(Composer& graph, ValueId x, int64_t axis, ValueId lengths, bool keeps_axis) {
  const Rows rows = rows_of(graph, graph.shape(x), axis, lengths);
  const ValueId matrix = graph.reshape(x, rows.matrix);
  const ValueId data = graph.add("ScatterND", {matrix, graph.unsqueeze(rows.places, {1}), matrix});

  const ValueId column = graph.unsqueeze(lengths, {1});
  const auto for_each_part = [&](ValueId list) { return graph.add("Expand", {list, graph.shape(column)}); };
  std::vector<ValueId> columns{for_each_part(graph.shape(x, 0, axis)),
                               for_each_part(graph.shape(x, behind(axis)))};
  if (keeps_axis) columns.insert(columns.begin() + 1, column);
  return {flat(graph, data), graph.concat(std::move(columns), 1)};
}

ValueId join(Composer& graph, PackedSequence sequence, int64_t axis, bool is_new_axis) {
  ValueId sizes = sequence.sizes;
  if (is_new_axis) {
    const int64_t cut = axis < 0 ? behind(axis) : axis;
    const ValueId column = ones(graph, graph.concat({graph.size_list(sizes, 0), graph.list({1})}));
    sizes = graph.concat({graph.slice(sizes, 1, 0, cut), column, graph.slice(sizes, 1, cut, kToEnd)}, 1);
  }
  const ValueId lengths = graph.add("Gather", {sizes, graph.index(axis)}, {{"axis", int64_t{1}}});
  const ValueId total = graph.reduce("ReduceSum", lengths, {0}, true);
  // As in a Concat, a part that adds nothing has no say. The others fill the greatest sizes only if they
  // agree.
  const ValueId counts = graph.unsqueeze(graph.with_scalar("Min", lengths, 1), {1});
  const ValueId greatest = graph.reduce("ReduceMax", graph.add("Mul", {sizes, counts}), {0}, false);
  const ValueId common = graph.add("Where", {graph.with_scalar("Equal", total, 0),
                                             graph.add("Gather", {sizes, graph.index(0)}), greatest});
  const ValueId whole = graph.add("ScatterElements", {common, graph.list({axis}), total});
  const ValueId data = compose::expect_sizes(
      graph, sequence.data, "the element count of a sequence whose tensors agree on the other axes",
      graph.shape(sequence.data), {product_of(graph, whole)});
  if (axis == 0) return graph.reshape(data, whole);
  const Rows rows = rows_of(graph, whole, axis, lengths);
  return graph.reshape(graph.add("Gather", {graph.reshape(data, rows.matrix), rows.places}), whole);
}

}  // namespace npurt::onnx
