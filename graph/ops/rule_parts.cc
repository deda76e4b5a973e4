#include "graph/ops/rule_parts.h"

#include <limits>
#include <numeric>

#include "formats/element.h"

namespace npurt {
namespace {

std::optional<Dims> moved_contents(RuleContext& node, const Shape& shape, const Parameters& parameters,
                                   void (*reference)(const ReferenceArgs&), int data_inputs, int inputs) {
  Dims pool;
  std::vector<Tensor> operands;
  for (int input = 0; input < inputs; ++input) {
    const std::optional<Shape> sizes = tracked_shape(node, input);
    if (!sizes) return std::nullopt;
    const Dims& contents = *node.value(input).contents;
    std::optional<Shape> numbers = input < data_inputs ? Shape(contents.size()) : constant_shape(contents);
    if (!numbers) return std::nullopt;
    if (input < data_inputs) {
      std::iota(numbers->begin(), numbers->end(), std::ssize(pool));
      pool.insert(pool.end(), contents.begin(), contents.end());
    }
    operands.push_back(Tensor::of(DType::kI64, *sizes, *numbers));
  }
  const Tensor positions = Tensor::allocate(DType::kI64, shape);
  if (positions.count() > 0)
    reference({node.op(), node.attributes(), parameters, {}, operands, {&positions, 1}});
  Dims moved;
  for (const int64_t position : to_ints(positions)) moved.push_back(pool[position]);
  return moved;
}

}  // namespace

Dim size_or_unknown(RuleContext& node, FunctionRef<Dim()> compute) {
  try {
    return compute();
  } catch (const Undecided&) {
    if (!node.env().is_proving()) throw;
    return node.env().new_symbol("?");
  }
}

bool less_even_if_empty(ShapeEnv& env, const Dim& a, const Dim& b) {
  const bool is_less = env.less(a, b);
  if (!env.is_proving() || a == b || (a.is_constant() && b.is_constant())) return is_less;
  // A proof rests on a difference that grows with each symbol, so it fails first where all are 0.
  thread_local Shape zeros;  // Kept, as a large graph may have a symbol for every node.
  zeros.resize(std::max(zeros.size(), env.hints().size()));
  try {
    if ((a.evaluate(zeros) < b.evaluate(zeros)) == is_less) return is_less;
  } catch (const Error&) {
    // A size that is divided by a symbol has no value there.
  }
  throw Undecided{};
}

std::optional<Dims> contents_if_known(RuleContext& node, int input) {
  try {
    return node.contents(input);
  } catch (const Undecided&) {
    if (!node.env().is_proving()) throw;
    return std::nullopt;
  }
}

int list_length(RuleContext& node, int input) {
  const int64_t length = node.env().fix(product(node.dims(input)));
  if (length > kMaxContents && !node.value(input).constant) throw Undecided{input};
  node.require(length >= 0 && length <= std::numeric_limits<int>::max() / 2,
               "input {} cannot list {} numbers", input, length);
  return static_cast<int>(length);
}

std::vector<int64_t> distinct_axes(RuleContext& node, const std::vector<int64_t>& axes, int rank) {
  std::vector<int64_t> wrapped;
  std::vector<bool> seen(rank);
  for (const int64_t axis : axes) {
    wrapped.push_back(node.wrap_axis(axis, rank));
    node.require(!seen[wrapped.back()], "axis {} is listed twice", axis);
    seen[wrapped.back()] = true;
  }
  return wrapped;
}

std::vector<int64_t> listed_axes(RuleContext& node, int input, int count) {
  std::vector<int64_t> axes(count);
  std::iota(axes.begin(), axes.end(), 0);
  if (node.has(input)) {
    if (!node.value(input).contents) node.set_rank(0, node.rank(0));
    axes = node.integers(input);
  }
  return distinct_axes(node, axes, node.rank(0));
}

void require_same_dtype(RuleContext& node, int first, int second) {
  node.require(node.dtype(first) == node.dtype(second), "inputs {} and {} must have one dtype", first,
               second);
}

void require_indices(RuleContext& node, int input) {
  const DType dtype = node.dtype(input);
  node.require(dtype == DType::kI64 || dtype == DType::kI32, "input {} must be int64 or int32", input);
}

void require_one_element(RuleContext& node, int input) {
  const std::optional<Dims>& dims = node.value(input).dims;
  node.require(!dims || node.env().expect_equal(product(*dims), 1), "input {} must have one element", input);
}

DType dtype_attribute(RuleContext& node, std::string_view name) {
  const int64_t number = node.attributes().integer(name);
  const std::optional<DType> dtype = dtype_from_number(number);
  node.require(dtype.has_value(), "'{}' is {}, which is no dtype", name, number);
  return *dtype;
}

std::optional<Shape> small_shape(const Dims& dims) {
  std::optional<Shape> shape = constant_shape(dims);
  return shape && element_count(*shape) <= kMaxContents ? shape : std::nullopt;
}

std::optional<Shape> tracked_shape(RuleContext& node, int input) {
  const Value& value = node.value(input);
  if (!value.contents || !value.dims) return std::nullopt;
  std::optional<Shape> shape = constant_shape(*value.dims);
  return shape && element_count(*shape) == std::ssize(*value.contents) ? shape : std::nullopt;
}

void try_contents(RuleContext& node, FunctionRef<Dims()> compute) {
  try {
    node.set_contents(0, compute());
  } catch (const Undecided&) {
    // The elements are then computed at run time, like any others.
  }
}

void finish_moving(RuleContext& node, Dims dims, const Parameters& parameters,
                   void (*reference)(const ReferenceArgs&), int data_inputs, int index_inputs) {
  node.set_dims(0, dims);
  node.set_parameters(parameters);
  if (!node.value(0).contents) return;
  const std::optional<Shape> shape = small_shape(dims);
  if (!shape || !parameters.open_sizes().empty()) return;
  if (std::optional<Dims> moved =
          moved_contents(node, *shape, parameters, reference, data_inputs, data_inputs + index_inputs)) {
    node.set_contents(0, std::move(*moved));
  }
}

}  // namespace npurt
