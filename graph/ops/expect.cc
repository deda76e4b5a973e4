// Expect(x, condition) is x, and fails the run with its `message` unless the whole condition is true. A
// lowering uses it for what only the inputs' elements can tell.
#include <algorithm>

#include "graph/op_def.h"

namespace npurt {
namespace {

void expect_rule(RuleContext& context) {
  context.require(context.dtype(1) == DType::kBool, "the condition must be bool");
  context.set_dims(0, context.dims(0));
}

void expect_reference(const ReferenceArgs& args) {
  if (std::ranges::count(args.inputs[1].bytes(), std::byte{0}) > 0)
    fail(ErrorCode::kInvalidArgument, "{}", args.attributes.text("message"));
  std::ranges::copy(args.inputs[0].bytes(), args.outputs[0].data);
}

}  // namespace

std::vector<OpDef> expect_ops() {
  return {{.name = "Expect",
           .min_inputs = 2,
           .max_inputs = 2,
           .defaults = {{"message", std::string()}},
           .rule = expect_rule,
           .reference = expect_reference}};
}

}  // namespace npurt
