#include "graph/ops/operand_checks.h"

#include <algorithm>

namespace npurt {

void require_floats(const RuleContext& context, std::initializer_list<int> inputs) {
  const DType dtype = context.dtype(*inputs.begin());
  context.require(is_float(dtype), "the op takes floating-point numbers, not {}", dtype_name(dtype));
  for (const int input : inputs) {
    if (!context.has(input)) continue;
    context.require(context.dtype(input) == dtype, "input {} is {}, but input {} is {}; cast one of them",
                    *inputs.begin(), dtype_name(dtype), input, dtype_name(context.dtype(input)));
  }
}

void require_dims(const RuleContext& context, int input, std::string_view role, const Dims& expected) {
  if (!context.has(input) || !context.value(input).dims) return;
  ShapeEnv& env = context.env();
  const auto same = [&](const Dim& a, const Dim& b) { return env.expect_equal(a, b); };
  const Dims& dims = context.dims(input);
  if (!std::equal(dims.begin(), dims.end(), expected.begin(), expected.end(), same)) {
    fail(ErrorCode::kInvalidArgument, "{} must be {}, not {}", role, env.text(expected), env.text(dims));
  }
}

Dims dims_of_rank(const RuleContext& context, int input, std::string_view role, int rank) {
  if (context.env().is_proving() && !context.value(input).dims) {
    Dims open;
    for (int axis = 0; axis < rank; ++axis) open.push_back(context.env().new_symbol("?"));
    return open;
  }
  context.require(context.rank(input) == rank, "{} must have rank {}, not {}", role, rank,
                  context.rank(input));
  return context.dims(input);
}

int choose(const Attributes& attributes, std::string_view name,
           std::initializer_list<std::string_view> choices) {
  const std::string& value = attributes.text(name);
  const auto* found = std::find(choices.begin(), choices.end(), value);
  if (found != choices.end()) return static_cast<int>(found - choices.begin());
  std::string known;
  for (const std::string_view choice : choices)
    known += fmt::format("{}{}", known.empty() ? "" : ", ", choice);
  fail(ErrorCode::kUnsupported, "{} '{}' is none of {}", name, value, known);
}

}  // namespace npurt
