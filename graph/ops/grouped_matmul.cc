#include "graph/ops/grouped_matmul.h"

#include "formats/element.h"
#include "graph/op_def.h"
#include "graph/ops/doubles.h"
#include "graph/ops/operand_checks.h"
#include "graph/ops/rule_parts.h"

namespace npurt {

std::string problem_with_ends(std::span<const int64_t> ends, int64_t rows) {
  int64_t begin = 0;
  for (const int64_t end : ends) {
    if (end < begin || end > rows)
      return fmt::format("a group from row {} to row {} is not within the {} rows", begin, end, rows);
    begin = end;
  }
  return {};
}

namespace {

void grouped_matmul_rule(RuleContext& context) {
  require_floats(context, {0, 1});
  require_indices(context, 2);
  const Dims x = dims_of_rank(context, 0, "the left operand", 2);
  const Dims weights = dims_of_rank(context, 1, "the right operand", 3);
  require_dims(context, 2, "the ends", {weights[0]});
  context.require(context.env().expect_equal(x[1], weights[1]),
                  "the left operand's columns do not match the right operand's rows");
  context.set_dims(0, {x[0], weights[2]});
}

void grouped_matmul_reference(const ReferenceArgs& args) {
  const Tensor& y = args.outputs[0];
  const int64_t depth = args.inputs[0].shape[1];
  const int64_t columns = y.shape[1];
  const std::vector<int64_t> ends = to_ints(args.inputs[2]);
  if (const std::string problem = problem_with_ends(ends, y.shape[0]); !problem.empty())
    fail(ErrorCode::kInvalidArgument, "{}", problem);

  const std::vector<double> x = to_doubles(args.inputs[0]);
  const std::vector<double> weights = to_doubles(args.inputs[1]);
  std::vector<double> sums(y.count());
  for (int64_t group = 0, begin = 0; group < std::ssize(ends); begin = ends[group++]) {
    add_product(sums.data() + begin * columns, x.data() + begin * depth,
                weights.data() + group * depth * columns, ends[group] - begin, depth, columns);
  }
  store_doubles(y, sums);
}

}  // namespace

std::vector<OpDef> grouped_matmul_ops() {
  return {{.name = "GroupedMatMul",
           .min_inputs = 3,
           .max_inputs = 3,
           .rule = grouped_matmul_rule,
           .reference = grouped_matmul_reference}};
}

}  // namespace npurt
