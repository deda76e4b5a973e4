#include "graph/compose/expectations.h"

#include <algorithm>

#include "formats/element.h"
#include "graph/ops/control/expect.h"

namespace npurt::compose {
namespace {

ValueId add_check(Composer& graph, ValueId carrier, std::string role, ValueId actual, SizeLists expected,
                  bool broadcasts) {
  const ValueId joined = expected.size() == 1 ? expected[0] : graph.concat(std::move(expected));
  const ValueId checked = graph.add("ExpectSizes", {carrier, actual, joined},
                                    {{"broadcasts", int64_t{broadcasts}}, {"role", std::move(role)}});
  const Graph& built = graph.builder().graph();
  return sizes_surely_fit(built, built.nodes.back()) ? carrier : checked;
}

ValueId check_shape(Composer& graph, ValueId carrier, std::string_view role, ValueId operand,
                    SizeLists expected, bool broadcasts) {
  if (operand == kNoValue) return carrier;
  return add_check(graph, carrier, fmt::format("the shape of {}", role), graph.shape(operand),
                   std::move(expected), broadcasts);
}

}  // namespace

ValueId any_size(Composer& graph) { return graph.list({-1}); }

ValueId expect_sizes(Composer& graph, ValueId carrier, std::string_view role, ValueId actual,
                     SizeLists expected) {
  return add_check(graph, carrier, std::string(role), actual, std::move(expected), false);
}

ValueId expect_shape(Composer& graph, ValueId carrier, std::string_view role, ValueId operand,
                     SizeLists expected) {
  return check_shape(graph, carrier, role, operand, std::move(expected), false);
}

ValueId expect_broadcast(Composer& graph, ValueId carrier, std::string_view role, ValueId operand,
                         SizeLists expected) {
  return check_shape(graph, carrier, role, operand, std::move(expected), true);
}

ValueId expect_rank(Composer& graph, ValueId operand, std::string_view role, int rank) {
  return expect_shape(graph, operand, role, operand, {graph.list(Shape(rank, -1))});
}

ValueId look_up(Composer& graph, ValueId table, ValueId indices) {
  // The planner turns a constant index into a view, and no kernel sees it.
  if (graph.known_tensor(indices)) expect_not_negative(graph, indices, "an index");
  return graph.add("Gather", {table, indices}, {{"non_negative", int64_t{1}}});
}

ValueId expect_up_to(Composer& graph, ValueId numbers, ValueId limit) {
  return look_up(graph, graph.iota(graph.with_scalar("Add", limit, 1)), numbers);
}

ValueId expect_not_negative(Composer& graph, ValueId numbers, std::string_view role) {
  const std::string message = fmt::format("{} must not be negative", role);
  const std::optional<Tensor> known = graph.known_tensor(numbers);
  if (!known)
    return graph.add("Expect", {numbers, graph.with_scalar("GreaterOrEqual", numbers, 0)},
                     {{"message", message}});
  if (std::ranges::any_of(to_ints(*known), [](int64_t number) { return number < 0; }))
    fail(ErrorCode::kInvalidArgument, "{}", message);
  return numbers;
}

}  // namespace npurt::compose
