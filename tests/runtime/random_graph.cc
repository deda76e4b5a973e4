#include "runtime/random_graph.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>

#include "formats/element.h"

namespace npurt {
namespace {

constexpr int64_t kSmallBudget = 4000;
constexpr int64_t kLargeBudget = 1 << 16;  // Several tiles for each of several threads.
constexpr int kMaxAttempts = 200;
constexpr int kMaxChain = 32;

bool broadcasts_into(const Sizes& small, const Sizes& large) {
  return small.size() <= large.size() &&
         std::equal(small.rbegin(), small.rend(), large.rbegin(),
                    [](const Size& a, const Size& b) { return a == b || a == 1; });
}

bool is_uniform(const Tensor& tensor) {
  const std::vector<double> numbers = to_doubles(tensor);
  return numbers.size() > 1 && std::count(numbers.begin(), numbers.end(), numbers[0]) == std::ssize(numbers);
}

}  // namespace

RandomGraph::RandomGraph(uint64_t seed, Kind kind)
    : random_(seed),
      kind_(kind),
      budget_(one_in(16) ? kLargeBudget : kSmallBudget),
      traced_(one_of({1, 1, 2, 3}), 2 * budget_) {
  kind == Kind::kChain ? grow_chain() : grow_graph();
}

void RandomGraph::grow_graph() {
  using G = RandomGraph;
  std::vector<Move> moves = {&G::unary,     &G::unary,     &G::unary,  &G::binary,  &G::binary,
                             &G::binary,    &G::compare,   &G::select, &G::select,  &G::compare,
                             &G::cast,      &G::reduce,    &G::reduce, &G::reshape, &G::transpose,
                             &G::normalise, &G::spell_out, &G::slice,  &G::expand,  &G::concat,
                             &G::gather,    &G::pad,       &G::matmul, &G::narrow};
  const int64_t theme = between(0, 2);
  for (int i = 0; i < 4; ++i) {
    if (theme == 1)
      moves.insert(moves.end(), {&G::conv, &G::conv, &G::conv, &G::conv, &G::pool, &G::pool, &G::resize});
    if (theme == 2) moves.insert(moves.end(), {&G::matmul, &G::matmul, &G::attention, &G::self_attention});
  }
  pool_ = {first_input(theme == 0 ? static_cast<int>(between(0, 5)) : one_of({theme == 1 ? 4 : 2, 3, 4}))};
  if (one_in(6)) pool_.push_back(first_input(static_cast<int>(between(1, 3))));

  std::vector<ValueId> results;
  const int64_t wanted = between(2, budget_ == kLargeBudget ? 8 : 14);
  for (int attempts = 0; attempts < kMaxAttempts && std::ssize(results) < wanted; ++attempts) {
    const ValueId x = one_in(4) ? pool_[between(0, std::ssize(pool_) - 1)] : pool_.back();
    const ValueId y = attempt(moves[between(0, std::ssize(moves) - 1)], x);
    if (y == kNoValue) continue;
    results.push_back(y);
    const bool is_edge = dtype(y) == DType::kI64 || dtype(y) == DType::kI8 || dtype(y) == DType::kU8;
    if (!is_edge && traced_.accuracy(y) != Accuracy::kRounded) pool_.push_back(y);
  }
  const Uses uses(traced_.graph());
  for (const ValueId y : results) {
    if (uses.consumers[y].empty() || one_in(10)) traced_.output(y);
  }
  if (results.empty() || one_in(30)) traced_.output(pool_.front());
}

void RandomGraph::grow_chain() {
  using G = RandomGraph;
  pool_ = {first_input(one_of({3, 3, 4}))};
  const int64_t wanted = between(1, kMaxChain);
  const Graph& graph = traced_.graph();
  for (int attempts = 0; attempts < kMaxAttempts && std::ssize(graph.nodes) < wanted; ++attempts) {
    const size_t before = graph.values.size();
    const ValueId y = attempt(one_of<Move>({&G::unary, &G::unary, &G::binary, &G::binary, &G::binary,
                                            &G::compare, &G::select, &G::cast, &G::reduce, &G::expand}),
                              pool_.back());
    if (y == kNoValue || traced_.accuracy(y) == Accuracy::kRounded || graph.nodes.size() > kMaxChain) {
      traced_.truncate(before);
    } else {
      pool_.push_back(y);
    }
  }
  const ValueId last = pool_.back();
  Shape perm = permutation(rank(last) - 1);
  if (std::is_sorted(perm.begin(), perm.end())) std::swap(perm[0], perm[1]);
  perm.push_back(rank(last) - 1);
  traced_.output(op("Transpose", {last}, {{"perm", perm}}));
}

ValueId RandomGraph::attempt(Move move, ValueId x) {
  const size_t before = traced_.graph().values.size();
  try {
    const ValueId y = (this->*move)(x);
    // A result such as x And false would hide any fault before it, and bools would crowd out the numbers.
    refuse_unless(traced_.sample(x, 0).count() < 8 || !is_uniform(traced_.sample(y, 0)));
    refuse_unless(dtype(x) != DType::kBool || dtype(y) != DType::kBool || one_in(2));
    return y;
  } catch (const Refused&) {
    traced_.truncate(before);
    return kNoValue;
  }
}

ValueId RandomGraph::first_input(int rank) {
  Sizes sizes(rank);
  int64_t left = budget_;
  const Shape order = permutation(rank);
  for (int i = 0; i < rank; ++i) {
    const int64_t axis = order[i];
    const auto share = static_cast<int64_t>(2 * std::pow(left, 1.0 / (rank - i)));
    const int64_t limit = std::min(axis == 0 && rank > 2 && !one_in(4) ? 3 : share, left);
    // Channels and features meet weights, so they are mostly static.
    const bool is_static = (axis == 1 || axis == rank - 1) && !one_in(3);
    sizes[axis] = is_static ? awkward_length(limit) : maybe_open(limit);
    left /= sizes[axis].most();
  }
  const DType type = one_in(3) ? one_of({DType::kF16, DType::kBF16, DType::kI32, DType::kBool}) : DType::kF32;
  if (!one_in(10)) return input(type, sizes);
  const ValueId edge = input(one_of({DType::kI64, DType::kI8, DType::kU8}), sizes);
  return op("Cast", {edge}, {{"to", static_cast<int64_t>(type)}});
}

Shape RandomGraph::permutation(int count) {
  Shape order(count);
  std::iota(order.begin(), order.end(), 0);
  for (int i = count - 1; i > 0; --i) std::swap(order[i], order[between(0, i)]);
  return order;
}

int64_t RandomGraph::awkward_length(int64_t limit) {
  if (budget_ == kLargeBudget && limit > 16 && !one_in(4)) return between(limit / 2, limit);
  const int64_t length = one_of({1, 2, 3, 4, 6, 8, 15, 16, 16, 17, 17, 32, 33, 33, 48, 65});
  return length <= limit ? length : between(1, std::max<int64_t>(limit, 1));
}

Size RandomGraph::maybe_open(int64_t limit) {
  Size size = awkward_length(limit);
  if (one_in(3)) return size;
  for (int run = 1; run < kMaxRuns; ++run) {
    size.runs[run] = run < traced_.runs() ? awkward_length(limit) : size.runs[run % traced_.runs()];
  }
  return size;
}

// Coarse numbers are eighths of the magnitude, which makes for ties and for exact sums.
Tensor RandomGraph::random_tensor(DType dtype, const Shape& shape, double magnitude, bool coarse) {
  std::vector<double> numbers(element_count(shape));
  const int64_t steps = coarse ? 8 : 1 << 20;
  for (double& number : numbers) {
    number = is_float(dtype)
                 ? magnitude * static_cast<double>(between(-steps, steps)) / static_cast<double>(steps)
                 : static_cast<double>(dtype == DType::kBool ? between(0, 1) : between(-9, 9));
    if (dtype == DType::kU8 && number < 0) number += 256;
  }
  return from_doubles(dtype, shape, numbers);
}

ValueId RandomGraph::input(DType dtype, const Sizes& sizes, double magnitude) {
  const bool coarse = one_in(2);
  const bool special = is_float(dtype) && one_in(10);
  constexpr double kInfinity = std::numeric_limits<double>::infinity();
  std::vector<Tensor> samples;
  for (int run = 0; run < traced_.runs(); ++run) {
    Shape shape;
    for (const Size& size : sizes) shape.push_back(size.runs[run]);
    refuse_unless(element_count(shape) <= 4 * budget_);
    const Tensor& sample = samples.emplace_back(random_tensor(dtype, shape, magnitude, coarse));
    for (const double number : {kInfinity, -kInfinity, std::numeric_limits<double>::quiet_NaN()}) {
      if (special) store_double(dtype, sample.data, between(0, sample.count() - 1), number);
    }
  }
  return traced_.input(samples);
}

ValueId RandomGraph::weights(DType dtype, const Shape& shape, double magnitude) {
  refuse_unless(element_count(shape) <= 16 * budget_);
  return traced_.constant(random_tensor(dtype, shape, magnitude, one_in(2)));
}

ValueId RandomGraph::operand(DType dtype, const Sizes& sizes, double magnitude) {
  Shape shape;
  for (const Size& size : sizes) {
    if (!size.is_open()) shape.push_back(size.most());
  }
  return shape.size() == sizes.size() && one_in(2) ? weights(dtype, shape, magnitude)
                                                   : input(dtype, sizes, magnitude);
}

ValueId RandomGraph::partner(ValueId x, DType type) {
  const Sizes own = sizes(x);
  std::vector<ValueId> earlier;
  for (const ValueId y : pool_) {
    const bool fits = broadcasts_into(sizes(y), own) || broadcasts_into(own, sizes(y));
    if (fits && dtype(y) == type && (y != x || one_in(4))) earlier.push_back(y);
  }
  if (!earlier.empty() && one_in(2)) return earlier[between(0, std::ssize(earlier) - 1)];
  if (one_in(4)) return weights(type, {});

  Sizes other(own.begin() + (one_in(2) ? 0 : between(0, rank(x))), own.end());
  int64_t spare = room(x);
  for (Size& size : other) {
    if (size == 1 && one_in(3)) {
      size = awkward_length(spare);
      spare /= size.most();
    } else if (one_in(3)) {
      size = 1;
    }
  }
  return operand(type, other);
}

ValueId RandomGraph::number(ValueId like, double number) {
  return traced_.constant(from_doubles(dtype(like), {}, {number}));
}

ValueId RandomGraph::ints(const Shape& numbers) {
  return traced_.constant(from_ints(DType::kI64, {std::ssize(numbers)}, numbers));
}

int64_t RandomGraph::room(ValueId x) const {
  int64_t count = 1;
  for (int run = 0; run < traced_.runs(); ++run) count = std::max(count, traced_.sample(x, run).count());
  return std::max<int64_t>(2 * budget_ / count, 1);
}

}  // namespace npurt
