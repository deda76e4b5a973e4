// MatMul, as NumPy's: leading axes broadcast, and a vector is a row on the left or a column on the right.
// GroupedMatMul, as grouped_matmul.h describes it.
#include <algorithm>

#include "base/stop_signal.h"
#include "formats/element.h"
#include "graph/op_def.h"
#include "graph/ops/doubles.h"
#include "graph/ops/nn/grouped_matmul.h"
#include "graph/ops/operand_checks.h"
#include "graph/ops/quantized/integer_products.h"
#include "graph/ops/rule_parts.h"

namespace npurt {

Dims matmul_size_rule(RuleContext& context) {
  const Dims& left = context.dims(0);
  const Dims& right = context.dims(1);
  context.require(!left.empty() && !right.empty(), "an operand is a scalar; use Mul");
  const auto left_matrix = left.end() - std::min<int64_t>(std::ssize(left), 2);
  const auto right_matrix = right.end() - std::min<int64_t>(std::ssize(right), 2);
  context.require(context.env().expect_equal(left.back(), *right_matrix),
                  "the left operand's columns do not match the right operand's rows");
  Dims result = context.broadcast({left.begin(), left_matrix}, {right.begin(), right_matrix});
  if (left.size() > 1) result.push_back(*left_matrix);
  if (right.size() > 1) result.push_back(right.back());
  context.set_dims(0, result);
  return result;
}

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

void matmul_rule(RuleContext& context) {
  require_same_dtype(context, 0, 1);
  context.require(context.dtype(0) != DType::kBool, "the op takes numbers, not bool");
  matmul_size_rule(context);
}

// Which matrix of the left and of the right operand each matrix of the result reads.
std::vector<std::pair<int64_t, int64_t>> matrix_pairs(const Shape& left, const Shape& right) {
  std::vector<std::pair<int64_t, int64_t>> pairs{{0, 0}};
  for (size_t back = std::max(left.size(), right.size()); back > 2; --back) {
    const int64_t lefts = back <= left.size() ? left[left.size() - back] : 1;
    const int64_t rights = back <= right.size() ? right[right.size() - back] : 1;
    std::vector<std::pair<int64_t, int64_t>> extended;
    for (const auto& [a, b] : pairs) {
      for (int64_t i = 0; i < std::max(lefts, rights); ++i) {
        extended.emplace_back(a * lefts + i % lefts, b * rights + i % rights);
      }
    }
    pairs = std::move(extended);
  }
  return pairs;
}

using npurt::add_product;

// Its counterpart for integers, which wraps.
void add_product(int64_t* result, const int64_t* left, const int64_t* right, int64_t rows, int64_t depth,
                 int64_t columns) {
  for (int64_t row = 0; row < rows; ++row) {
    poll_stop();
    auto* sums = reinterpret_cast<uint64_t*>(result + row * columns);
    for (int64_t k = 0; k < depth; ++k) {
      const auto factor = static_cast<uint64_t>(left[row * depth + k]);
      for (int64_t i = 0; i < columns; ++i) sums[i] += factor * static_cast<uint64_t>(right[k * columns + i]);
    }
  }
}

template <typename Number>
std::vector<Number> multiply(const ReferenceArgs& args, std::vector<Number> (*load)(const Tensor&)) {
  const Shape& a = args.inputs[0].shape;
  const Shape& b = args.inputs[1].shape;
  const int64_t rows = a.size() > 1 ? a[a.size() - 2] : 1;
  const int64_t depth = a.back();
  const int64_t columns = b.size() > 1 ? b.back() : 1;
  const std::vector<Number> left = load(args.inputs[0]);
  const std::vector<Number> right = load(args.inputs[1]);
  std::vector<Number> result(args.outputs[0].count());
  Number* sums = result.data();
  for (const auto& [i, j] : matrix_pairs(a, b)) {
    add_product(sums, left.data() + i * rows * depth, right.data() + j * depth * columns, rows, depth,
                columns);
    sums += rows * columns;
  }
  return result;
}

void matmul_reference(const ReferenceArgs& args) {
  const Tensor& y = args.outputs[0];
  if (is_float(y.dtype)) return store_doubles(y, multiply(args, to_doubles));
  const std::vector<int64_t> sums = multiply(args, to_ints);
  for (int64_t i = 0; i < std::ssize(sums); ++i) store_int(y.dtype, y.data, i, sums[i]);
}

double matmul_bound(const BoundArgs& args) {
  const std::optional<Dims>& right = args.graph.values[args.node.inputs[1]].dims;
  return right && right->size() > 1 ? multiply_bounds(args.inputs[0].largest, args.inputs[1].column_sum)
                                    : kUnbounded;
}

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

std::vector<OpDef> matmul_ops() {
  return {
      {.name = "MatMul",
       .kind = OpKind::kMatMul,
       .min_inputs = 2,
       .max_inputs = 2,
       .roles = {kDataInput, kWeightInput},
       .rule = matmul_rule,
       .reference = matmul_reference,
       .bound = matmul_bound},
      {.name = "GroupedMatMul",
       .min_inputs = 3,
       .max_inputs = 3,
       .roles = {kDataInput, kWeightInput},
       .rule = grouped_matmul_rule,
       .reference = grouped_matmul_reference,
       .selects_weights = true},
  };
}

}  // namespace npurt
