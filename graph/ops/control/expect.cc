// Ops that pass x on, and turn an invalid use of the op that they were lowered from into an error.
//
// Expect(x, condition) fails the run with its `message` unless the whole condition is true. It is for what
// only the inputs' elements can tell.
//
// ExpectSizes(x, actual, expected) fails unless the two lists of sizes are equal or, with `broadcasts`, the
// first broadcasts to the second. A negative expected size admits any. `role` says whose sizes they are. The
// check is a guard of the plan, and the result is a view, so it costs a run nothing.
#include "graph/ops/control/expect.h"

#include <algorithm>

#include "graph/op_def.h"
#include "graph/ops/iteration.h"
#include "graph/ops/rule_parts.h"

namespace npurt {
namespace {

void pass_on(const ReferenceArgs& args) {
  copy_elements(args.inputs[0], 0, args.outputs[0], 0, args.outputs[0].count());
}

void expect_rule(RuleContext& context) {
  context.require(context.dtype(1) == DType::kBool, "the condition must be bool");
  context.set_dims(0, context.dims(0));
}

void expect_reference(const ReferenceArgs& args) {
  if (std::ranges::count(args.inputs[1].bytes(), std::byte{0}) > 0)
    fail(ErrorCode::kInvalidArgument, "{}", args.attributes.text("message"));
  pass_on(args);
}

bool admits_any(const Dim& size) { return size.is_constant() && size.constant() < 0; }

// `fits` decides for the pairs of an actual and an expected size that are not evidently right.
bool sizes_fit(const Dims& actual, const Dims& expected, bool broadcasts,
               FunctionRef<bool(const Dim&, const Dim&)> fits) {
  if (broadcasts ? actual.size() > expected.size() : actual.size() != expected.size()) return false;
  return std::equal(actual.rbegin(), actual.rend(), expected.rbegin(), [&](const Dim& a, const Dim& b) {
    return a == b || admits_any(b) || (broadcasts && a == 1) || fits(a, b);
  });
}

std::string sizes_text(const ShapeEnv& env, const Dims& sizes) {
  std::string text;
  for (const Dim& size : sizes) {
    const std::string listed = env.text({&size, 1});
    text += (text.empty() ? "" : ",") + (admits_any(size) ? "any" : listed.substr(1, listed.size() - 2));
  }
  return "[" + text + "]";
}

void expect_sizes_rule(RuleContext& context) {
  if (context.value(0).dims) context.set_dims(0, context.dims(0));
  if (!context.env().is_proving() && context.value(0).contents)
    context.set_contents(0, *context.value(0).contents);
  require_indices(context, 1);
  require_indices(context, 2);
  const Dims actual = context.contents(1);
  const Dims expected = context.contents(2);
  const bool broadcasts = context.attributes().integer("broadcasts") != 0;
  ShapeEnv& env = context.env();
  const auto fits = [&](const Dim& a, const Dim& b) {
    return env.expect_equal(a, b) || (broadcasts && env.expect_equal(a, 1));
  };
  if (sizes_fit(actual, expected, broadcasts, fits)) return;
  fail(ErrorCode::kInvalidArgument, "{} must {} {}, not {}", context.attributes().text("role"),
       broadcasts ? "broadcast to" : "be", sizes_text(env, expected), sizes_text(env, actual));
}

}  // namespace

bool sizes_surely_fit(const Graph& graph, const Node& expect_sizes) {
  const std::optional<Dims>& actual = graph.values[expect_sizes.inputs[1]].contents;
  const std::optional<Dims>& expected = graph.values[expect_sizes.inputs[2]].contents;
  return actual && expected &&
         sizes_fit(*actual, *expected, expect_sizes.attributes.integer("broadcasts") != 0,
                   [](const Dim&, const Dim&) { return false; });
}

std::vector<OpDef> expect_ops() {
  return {{.name = "Expect",
           .kind = OpKind::kCheck,
           .min_inputs = 2,
           .max_inputs = 2,
           .defaults = {{"message", std::string()}},
           .rule = expect_rule,
           .reference = expect_reference,
           .element_use = ElementUse::kMoved},
          {.name = "ExpectSizes",
           .kind = OpKind::kReshape,
           .min_inputs = 3,
           .max_inputs = 3,
           .roles = {kDataInput, kParameterInput, kParameterInput},
           .defaults = {{"broadcasts", int64_t{0}}, {"role", std::string()}},
           .rule = expect_sizes_rule,
           .reference = pass_on}};
}

}  // namespace npurt
