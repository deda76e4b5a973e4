#include "importers/onnx/lowerings/attention/group_query_cache.h"

#include "importers/draft.h"

namespace npurt::onnx {
namespace {

using Operands = std::vector<ValueId>;

std::shared_ptr<const Graph> branch_graph(const Composer& outer, const Operands& operands,
                                          const BranchBody& branch) {
  auto graph = std::make_shared<Graph>();
  ShapeEnv env(ShapeEnv::Mode::kProve);
  GraphBuilder builder(*graph, env);
  Composer inner(builder);
  Operands inputs;
  for (const ValueId operand : operands)
    inputs.push_back(
        builder.input("", outer.dtype(operand), certain_dims(outer.builder().graph().values[operand])));
  builder.output("", branch(inner, inputs));
  return graph;
}

ValueId concatenated(Composer& graph, const Operands& operands) {
  return graph.concat({operands[0], operands[1]}, 2);
}

// The operands are the past, what is added, the starts, the total and the lengths.
ValueId checked_starts(Composer& graph, const Operands& operands) {
  ValueId starts = operands[2];
  const auto expect_at_most = [&](ValueId a, ValueId b, const std::string& fault) {
    starts = graph.add("Expect", {starts, graph.add("LessOrEqual", {a, b})},
                       {{"message", "in GroupQueryAttention, " + fault}});
  };
  expect_at_most(graph.index(1), operands[4], "seqlens_k is negative; give each item's length less 1");
  expect_at_most(graph.add("Add", {starts, graph.size(operands[1], 2)}), operands[3],
                 "total_sequence_length is too small; it must cover the new tokens and each seqlens_k + 1");
  expect_at_most(starts, graph.size(operands[0], 2),
                 "seqlens_k counts more earlier tokens than the past holds");
  const ValueId added = graph.size(operands[1], 2);
  expect_at_most(operands[3], graph.add("Add", {graph.size(operands[0], 2), added}),
                 "total_sequence_length counts more tokens than the past and the new keys hold");
  expect_at_most(added, graph.add("Where", {graph.add("Equal", {operands[3], added}), added, operands[4]}),
                 "seqlens_k is too small for the new tokens; only a first prompt may be padded");
  return starts;
}

// Gathers each entry from [past, added, a zero].
ValueId scattered(Composer& graph, const Operands& operands) {
  const ValueId past = operands[0];
  const ValueId added = operands[1];
  const ValueId starts = graph.unsqueeze(checked_starts(graph, operands), {1});
  const ValueId total = operands[3];
  const auto where = [&](std::string_view test, ValueId a, ValueId b, ValueId then, ValueId otherwise) {
    return graph.add("Where", {graph.add(test, {a, b}), then, otherwise});
  };
  const ValueId held = graph.size(past, 2);
  const ValueId tokens = graph.size(added, 2);
  const ValueId ends = graph.add("Add", {starts, tokens});
  const ValueId places = graph.iota(graph.add("Max", {held, total}));
  const ValueId among_added = graph.add("Add", {graph.add("Sub", {places, starts}), held});
  const ValueId later = where("Less", places, ends, among_added, graph.add("Add", {held, tokens}));
  const ValueId sources = where("Less", places, starts, places, later);

  const ValueId source =
      graph.add("Pad", {concatenated(graph, operands), graph.list({0, 0, 0, 0, 0, 0, 1, 0})});
  const ValueId sizes = graph.concat({graph.shape(added, 0, 2), graph.list({1}), graph.shape(added, 3)});
  return graph.add("GatherElements", {source, graph.add("Expand", {graph.unsqueeze(sources, {1, 3}), sizes})},
                   {{"axis", int64_t{2}}});
}

// A first prompt may be padded, and is then longer than its item.
ValueId earlier_count(Composer& graph, ValueId lengths, ValueId added) {
  return graph.with_scalar("Max", graph.add("Sub", {lengths, added}), 0);
}

}  // namespace

ValueId either(Composer& graph, ValueId condition, Operands operands, const BranchBody& taken,
               const BranchBody& other) {
  Attributes branches{{"then_branch", branch_graph(graph, operands, taken)},
                      {"else_branch", branch_graph(graph, operands, other)}};
  operands.insert(operands.begin(), condition);
  return graph.add("If", std::move(operands), std::move(branches));
}

ValueId group_query_mask(Composer& graph, const Operands& operands, DType dtype, bool causal,
                         int64_t window) {
  const ValueId keys = graph.iota(operands[2]);
  const ValueId own = graph.unsqueeze(operands[0], {1, 3});
  ValueId visible = graph.add("Less", {keys, graph.unsqueeze(operands[1], {1, 2, 3})});
  if (causal) visible = graph.add("And", {visible, graph.add("LessOrEqual", {keys, own})});
  if (window > 0)
    visible = graph.add(
        "And", {visible, graph.add("Greater", {keys, graph.add("Sub", {own, graph.index(window)})})});
  return graph.add("Where", {visible, graph.scalar(dtype, 0),
                             graph.scalar(dtype, -std::numeric_limits<double>::infinity())});
}

GroupQueryCache::GroupQueryCache(Composer& graph, ValueId last_keys, ValueId total, ValueId tokens,
                                 ValueId new_keys)
    : graph_(graph),
      total_(graph.reshape(graph.cast(total, DType::kI64), graph.list({}))),
      lengths_(graph.with_scalar("Add", graph.reshape_to(graph.cast(last_keys, DType::kI64), {-1}), 1)),
      starts_(earlier_count(graph, lengths_, new_keys)),
      positions_(graph.add(
          "Add", {graph.unsqueeze(earlier_count(graph, lengths_, tokens), {1}), graph.iota(tokens)})),
      is_first_prompt_(graph.add("Equal", {total_, tokens})) {
  const ValueId misfits = graph.add("Abs", {graph.add("Sub", {lengths_, total_})});
  is_full_ = graph.with_scalar("Equal", graph.reduce("ReduceMax", misfits, {0}, false), 0);
}

ValueId GroupQueryCache::present(ValueId past, ValueId added) const {
  // A cache may also be longer than its items. That follows from sizes, so a guard decides it.
  const auto when_full = [](Composer& graph, const Operands& operands) {
    const ValueId joined = graph.add("Add", {graph.size(operands[0], 2), graph.size(operands[1], 2)});
    return either(graph, graph.add("Equal", {joined, operands[3]}), operands, concatenated, scattered);
  };
  return either(graph_, is_full_, {past, added, starts_, total_, lengths_}, when_full, scattered);
}

ValueId GroupQueryCache::mask(DType dtype, bool causal, int64_t window) const {
  return group_query_mask(graph_, {positions_, lengths_, total_}, dtype, causal, window);
}

ValueId GroupQueryCache::padding_mask(DType dtype, bool causal) const {
  return either(
      graph_, is_full_, {positions_, lengths_, total_},
      [&](Composer& graph, const Operands&) {
        return graph.constant(Tensor::allocate(dtype, {1, 1, 1, 1}));
      },
      [&](Composer& graph, const Operands& operands) {
        return group_query_mask(graph, operands, dtype, causal, 0);
      });
}

}  // namespace npurt::onnx
