// Gathers, scatters, and the ops that are composed from their elements' positions.
#include <algorithm>
#include <limits>

#include "formats/element.h"
#include "graph/compose/along_axes.h"
#include "graph/compose/expectations.h"
#include "graph/compose/rearrange.h"
#include "importers/tflite/lowering.h"

namespace npurt::tflite {
namespace {

void lower_gather(Lowering& node) {
  const auto& options = node.options<fb::Gather>();
  const int rank = node.input_rank(0);
  const int index_rank = node.input_rank(1);
  const int64_t axis = node.axis(options.axis(), rank);
  const int64_t batch = options.batch_dims() + (options.batch_dims() < 0 ? index_rank : 0);
  node.require(batch >= 0 && batch <= axis && batch <= index_rank, "batch_dims is out of range");
  const ValueId x = node.input(0);
  ValueId indices = node.indices(1);
  if (batch == 0)
    return node.result(node.add("Gather", {x, indices}, {{"axis", axis}, {"non_negative", int64_t{1}}}));
  // The axes between the batch's and the gathered one count as the batch's too.
  for (int64_t between = batch; between < axis; ++between) indices = node.unsqueeze(indices, {between});
  indices = node.add("Expand", {indices, node.concat({node.shape(x, 0, axis), node.shape(indices, axis)})});
  node.result(node.add("GatherND",
                       {x, node.unsqueeze(expect_not_negative(node, indices, "the indices"), {-1})},
                       {{"batch_dims", axis}}));
}

void lower_gather_nd(Lowering& node) {
  node.result(
      node.add("GatherND", {node.input(0), expect_not_negative(node, node.indices(1), "the indices")}));
}

ValueId scatter_onto(Lowering& node, ValueId filler, ValueId sizes, ValueId indices, ValueId updates,
                     std::string_view reduction) {
  return node.add(
      "ScatterND",
      {node.add("Expand", {filler, sizes}), expect_not_negative(node, indices, "the indices"), updates},
      {{"reduction", std::string(reduction)}});
}

void lower_scatter_nd(Lowering& node) {
  const ValueId updates = node.input(1);
  node.result(scatter_onto(node, node.scalar_like(updates, 0), node.indices(2), node.indices(0), updates,
                           node.dtype(updates) == DType::kBool ? "max" : "add"));
}

// The indices are one number, a list of them, or a row for each element.
void lower_sparse_to_dense(Lowering& node) {
  const ValueId indices =
      node.input_rank(0) == 2 ? node.indices(0) : node.reshape_to(node.indices(0), {-1, 1});
  const ValueId updates = node.add("Expand", {node.input(2), node.size_list(indices, 0)});
  node.result(
      scatter_onto(node, node.reshape_to(node.input(3), {}), node.indices(1), indices, updates, "none"));
}

void lower_segment_sum(Lowering& node) {
  const ValueId x = node.input(0);
  const ValueId ids = node.indices(1);
  const ValueId count =
      node.with_scalar("Add", node.reduce("ReduceMax", node.concat({ids, node.list({-1})}), {0}, true), 1);
  node.result(scatter_onto(node, node.scalar_like(x, 0), node.concat({count, node.shape(x, 1)}),
                           node.unsqueeze(ids, {1}), x, "add"));
}

// What has a negative id goes to a further segment, which is dropped.
void lower_unsorted_segments(Lowering& node) {
  const ValueId x = node.input(0);
  const ValueId given = node.indices(1);
  const ValueId count = node.reshape_to(node.indices(2), {1});
  const ValueId ids = node.add(
      "Where", {node.with_scalar("Less", given, 0), node.index(0), node.with_scalar("Add", given, 1)});
  const std::string_view reduction = node.core_op();
  const bool is_real = is_float(node.dtype(x));
  const double most = is_real ? std::numeric_limits<float>::max() : 0x1p31;
  const double neutral =
      reduction == "add" ? 0 : (reduction == "mul" ? 1 : (reduction == "min" ? most : -most));
  const ValueId sizes = node.concat({node.with_scalar("Add", count, 1), node.shape(x, node.input_rank(1))});
  const ValueId all =
      scatter_onto(node, node.scalar_like(x, neutral), sizes, node.unsqueeze(ids, {-1}), x, reduction);
  node.result(node.slice(all, 0, 1, kToEnd));
}

// Each id has a weight and a place in a sparse tensor. The last axis of that is summed over.
void lower_sparse_embedding(Lowering& node) {
  const fb::Combiner combiner = node.options<fb::SparseEmbedding>().combiner();
  node.require(combiner >= fb::Combiner::Sum && combiner <= fb::Combiner::RootOfSquares,
               "its combiner is unknown");
  const ValueId rows = compose::look_up(node, node.input(4), node.input(0));
  const ValueId weights = along_axis(node, node.input(3), rows, 0);
  const auto sums_of = [&](ValueId terms) {
    return scatter_onto(node, node.scalar_like(terms, 0),
                        node.concat({node.slice(node.indices(2), 0, 0, -1), node.shape(terms, 1)}),
                        node.slice(node.indices(1), 1, 0, -1), terms, "add");
  };
  const ValueId sums = sums_of(node.add("Mul", {rows, weights}));
  if (combiner == fb::Combiner::Sum) return node.result(sums);
  const ValueId divisors = combiner == fb::Combiner::Mean
                               ? sums_of(weights)
                               : node.add("Sqrt", {sums_of(node.add("Mul", {weights, weights}))});
  const ValueId counts = sums_of(node.add("Expand", {node.scalar_like(weights, 1), node.shape(weights)}));
  node.result(
      node.add("Where", {node.with_scalar("Equal", counts, 0), sums, node.add("Div", {sums, divisors})}));
}

// For each id, the row of the key that equals it, or zeros; and whether there is one.
void lower_hashtable_lookup(Lowering& node) {
  const ValueId matches =
      node.cast(node.add("Equal", {node.unsqueeze(node.input(0), {1}), node.input(1)}), DType::kU8);
  const ValueId hits = node.reduce("ReduceMax", matches, {1}, false);
  const ValueId places = node.add("ArgMax", {matches}, {{"axis", int64_t{1}}, {"keepdims", int64_t{0}}});
  const ValueId rows = node.add("Gather", {node.input(2), places});
  node.set_output(0, node.add("Where", {along_axis(node, node.cast(hits, DType::kBool), rows, 0), rows,
                                        node.scalar_like(rows, 0)}));
  node.set_output(1, hits);
}

// How many of the boundaries each element has reached. NaN is beyond all.
void lower_bucketize(Lowering& node) {
  const std::vector<double> bounds =
      node.reader().numbers<double>(node.options<fb::Bucketize>().boundaries());
  node.require(std::ranges::is_sorted(bounds), "its boundaries are not sorted");
  const DType dtype = node.dtype(node.input(0)) == DType::kF64 ? DType::kF64 : DType::kF32;
  const ValueId below = node.add("Less", {node.unsqueeze(node.cast(node.input(0), dtype), {-1}),
                                          node.constant(from_doubles(dtype, {std::ssize(bounds)}, bounds))});
  node.result(node.reduce("ReduceSum", node.cast(node.add("Not", {below}), DType::kI32), {-1}, false));
}

void lower_matrix_diag(Lowering& node) {
  const ValueId column = node.unsqueeze(node.input(0), {-1});
  const ValueId places = node.iota(node.size(column, -2));
  node.result(node.add("Where", {node.add("Equal", {node.unsqueeze(places, {1}), places}), column,
                                 node.scalar_like(column, 0)}));
}

// The diagonal is as long as the shorter side, and is padded to a column.
void lower_matrix_set_diag(Lowering& node) {
  const ValueId x = node.input(0);
  const ValueId height = node.size_list(x, -2);
  const ValueId length = node.add("Min", {height, node.size_list(x, -1)});
  const ValueId diagonal =
      expect_shape(node, node.input(1), "the diagonal", node.input(1), {node.shape(x, 0, -2), length});
  const ValueId pads = node.concat({node.list({0}), node.add("Sub", {height, length})});
  const ValueId column = node.unsqueeze(node.add("Pad", {diagonal, pads, kNoValue, node.list({-1})}), {-1});
  const ValueId is_on_it =
      node.add("Equal", {node.unsqueeze(node.iota(node.size(x, -2)), {1}), node.iota(node.size(x, -1))});
  node.result(node.add("Where", {is_on_it, column, x}));
}

void lower_one_hot(Lowering& node) {
  const int64_t axis = node.options<fb::OneHot>().axis();
  const ValueId hot = node.unsqueeze(node.indices(0), {axis});
  const ValueId classes = lined_up(node, node.iota(node.reshape_to(node.indices(1), {})), hot, axis);
  node.result(node.add("Where", {node.add("Equal", {hot, classes}), node.reshape_to(node.input(2), {}),
                                 node.reshape_to(node.input(3), {})}));
}

// A row for each element that is not 0.
void lower_where(Lowering& node) {
  const std::vector<ValueId> padded = node.add_multi("NonZero", {node.input(0)}, {}, 2);
  node.result(node.transpose(node.first(padded[0], 1, padded[1]), {1, 0}));
}

void lower_unique(Lowering& node) {
  const ValueId x = expect_rank(node, node.input(0), "the input", 1);
  const std::vector<ValueId> padded =
      node.add_multi("Unique", {x}, {{"axis", int64_t{0}}, {"sorted", int64_t{0}}}, 4);
  node.set_output(0, node.add("Gather", {x, node.first(padded[0], 0, padded[3])}));
  node.set_output(1, padded[1]);
}

void lower_reverse_sequence(Lowering& node) {
  const auto& options = node.options<fb::ReverseSequence>();
  const int64_t time = node.axis(options.time_axis(), node.input_rank(0));
  const int64_t batch = node.axis(options.batch_axis(), node.input_rank(0));
  node.require(time != batch, "the sequences and the batch lie along one axis");
  const ValueId x = node.input(0);
  const ValueId lengths = expect_not_negative(node, node.indices(1), "the lengths");
  node.result(reverse_sequences(
      node, x, expect_shape(node, lengths, "the lengths", lengths, {node.size_list(x, batch)}), time, batch));
}

// The start is moved so that the update fits. Each of its elements goes to its place in the flattened
// operand.
void lower_dynamic_update_slice(Lowering& node) {
  const ValueId x = node.input(0);
  const int rank = node.input_rank(0);
  const ValueId update = expect_rank(node, node.input(1), "the update", rank);
  const ValueId room = node.add("Sub", {node.shape(x), node.shape(update)});
  const ValueId starts = node.add("Min", {node.with_scalar("Max", node.indices(2), 0),
                                          expect_not_negative(node, room, "the room round the update")});
  ValueId places = node.index(0);
  for (int64_t axis = 0; axis < rank; ++axis) {
    const ValueId along =
        node.add("Add", {positions(node, update, axis), node.add("Gather", {starts, node.index(axis)})});
    places = node.add("Add", {node.add("Mul", {places, node.size(x, axis)}), along});
  }
  const ValueId flat = node.add("ScatterElements", {node.reshape_to(x, {-1}), node.reshape_to(places, {-1}),
                                                    node.reshape_to(update, {-1})});
  node.result(node.reshape(flat, node.shape(x)));
}

}  // namespace

std::vector<LoweringDef> indexing_lowerings() {
  return {
      {"BUCKETIZE", lower_bucketize},
      {"DYNAMIC_UPDATE_SLICE", lower_dynamic_update_slice},
      {"EMBEDDING_LOOKUP_SPARSE", lower_sparse_embedding},
      {"GATHER", lower_gather},
      {"GATHER_ND", lower_gather_nd},
      {"HASHTABLE_LOOKUP", lower_hashtable_lookup},
      {"MATRIX_DIAG", lower_matrix_diag},
      {"MATRIX_SET_DIAG", lower_matrix_set_diag},
      {"ONE_HOT", lower_one_hot},
      {"REVERSE_SEQUENCE", lower_reverse_sequence},
      {"SCATTER_ND", lower_scatter_nd},
      {"SEGMENT_SUM", lower_segment_sum},
      {"SPARSE_TO_DENSE", lower_sparse_to_dense},
      {"UNIQUE", lower_unique},
      {"UNSORTED_SEGMENT_MAX", lower_unsorted_segments, "max"},
      {"UNSORTED_SEGMENT_MIN", lower_unsorted_segments, "min"},
      {"UNSORTED_SEGMENT_PROD", lower_unsorted_segments, "mul"},
      {"UNSORTED_SEGMENT_SUM", lower_unsorted_segments, "add"},
      {"WHERE", lower_where},
  };
}

}  // namespace npurt::tflite
