#include "importers/onnx/lowerings/attention/group_query_window.h"

#include <string>

namespace npurt::onnx {
namespace {

// `source` is [B, heads, P, D], and `rows` is [B, count].
ValueId rows_of_each_item(Composer& graph, ValueId source, ValueId rows) {
  const ValueId heads = graph.add("Mul", {graph.size(source, 0), graph.size(source, 1)});
  const ValueId firsts = graph.reshape(graph.add("Mul", {graph.iota(heads), graph.size(source, 2)}),
                                       graph.concat({graph.shape(source, 0, 2), graph.list({1})}));
  const ValueId matrix = graph.add("Flatten", {source}, {{"axis", int64_t{3}}});
  return graph.add("Gather", {matrix, graph.add("Add", {firsts, graph.unsqueeze(rows, {1})})});
}

}  // namespace

GroupQueryWindow::GroupQueryWindow(Composer& graph, const GroupQueryCache& cache, ValueId past,
                                   ValueId tokens, int64_t window)
    : graph_(graph),
      cache_(cache),
      window_(window),
      tokens_(tokens),
      held_(graph.size(past, 2)),
      capacity_(graph.add("Max", {held_, graph.index(window)})) {
  const ValueId first_present = first_held(cache.lengths());
  const ValueId first_seen = graph.add(
      "Max",
      {graph.add("Sub", {graph.unsqueeze(cache.starts(), {1}), graph.index(window - 1)}), graph.index(0)});
  first_used_ = graph.add("Min", {first_present, first_seen});
  used_count_ =
      graph.add("Min", {cache.total(), graph.add("Add", {capacity_, graph.with_scalar("Sub", tokens, 1)})});
  present_rows_ = rows_from(first_present, capacity_);
  used_rows_ = rows_from(first_used_, used_count_);
}

ValueId GroupQueryWindow::first_held(ValueId lengths) const {
  const ValueId step = graph_.add("Sub", {capacity_, graph_.index(window_ - 1)});
  const ValueId beyond = graph_.add("Sub", {graph_.unsqueeze(lengths, {1}), graph_.index(window_)});
  return graph_.add("Mul", {graph_.add("Div", {graph_.with_scalar("Max", beyond, 0), step}), step});
}

ValueId GroupQueryWindow::rows_from(ValueId first, ValueId count) const {
  const auto expect = [&](ValueId condition, const std::string& fault) {
    first = graph_.add("Expect", {first, condition}, {{"message", "in GroupQueryAttention, " + fault}});
  };
  expect(graph_.with_scalar("Greater", cache_.lengths(), 0),
         "seqlens_k is negative; give each item's length less 1");
  expect(graph_.add("LessOrEqual", {graph_.add("Add", {cache_.starts(), tokens_}), cache_.total()}),
         "total_sequence_length is too small; it must cover the new tokens and each seqlens_k + 1");
  const ValueId is_new = graph_.add(
      "And", {graph_.with_scalar("Equal", held_, 0), graph_.with_scalar("Equal", cache_.starts(), 0)});
  expect(graph_.add("Or", {graph_.add("Equal", {held_, capacity_}), is_new}),
         "a sliding_window_cache needs a past with at least local_window_size rows");

  const ValueId positions = graph_.add("Add", {first, graph_.iota(count)});
  const ValueId starts = graph_.unsqueeze(cache_.starts(), {1});
  const auto before = [&](ValueId end, ValueId then, ValueId otherwise) {
    return graph_.add("Where", {graph_.add("Less", {positions, end}), then, otherwise});
  };
  const ValueId in_added = graph_.add("Add", {graph_.add("Sub", {positions, starts}), held_});
  return before(
      starts, graph_.add("Sub", {positions, first_held(cache_.starts())}),
      before(graph_.unsqueeze(cache_.lengths(), {1}), in_added, graph_.add("Add", {held_, tokens_})));
}

CacheEntries GroupQueryWindow::extend(ValueId past, ValueId added) const {
  const ValueId zeros_sizes =
      graph_.concat({graph_.shape(added, 0, 2), graph_.list({1}), graph_.shape(added, 3)});
  const ValueId source =
      graph_.concat({past, added, graph_.add("Expand", {graph_.scalar_like(added, 0), zeros_sizes})}, 2);
  const ValueId present = rows_of_each_item(graph_, source, present_rows_);
  const ValueId used = either(
      graph_, graph_.with_scalar("Equal", tokens_, 1), {present, source, used_rows_},
      [](Composer& graph, const std::vector<ValueId>& operands) {
        return graph.first(operands[0], 2, graph.size_list(operands[2], 1));
      },
      [](Composer& graph, const std::vector<ValueId>& operands) {
        return rows_of_each_item(graph, operands[1], operands[2]);
      });
  return {present, used};
}

ValueId GroupQueryWindow::mask(DType dtype) const {
  const ValueId lengths = graph_.add("Sub", {cache_.lengths(), graph_.squeeze(first_used_, {1})});
  return group_query_mask(graph_,
                          {graph_.add("Sub", {cache_.positions(), first_used_}), lengths, used_count_}, dtype,
                          true, window_);
}

ValueId GroupQueryWindow::columns_of(ValueId bias) const {
  const ValueId last = graph_.with_scalar("Sub", graph_.size(bias, 3), 1);
  const ValueId columns =
      graph_.add("Min", {graph_.add("Add", {first_used_, graph_.iota(used_count_)}), last});
  const ValueId for_each_item =
      graph_.add("Expand", {bias, graph_.concat({graph_.size_list(columns, 0), graph_.list({1, 1, 1})})});
  const ValueId sizes = graph_.concat({graph_.shape(for_each_item, 0, 3), graph_.list({1})});
  return graph_.add("GatherElements",
                    {for_each_item, graph_.add("Expand", {graph_.unsqueeze(columns, {1, 2}), sizes})},
                    {{"axis", int64_t{3}}});
}

}  // namespace npurt::onnx
