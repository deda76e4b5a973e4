// Accesses against the references of the view ops, run on a tensor whose elements are their own addresses.
#include "fusion/layout/access.h"

#include <doctest/doctest.h>

#include <algorithm>
#include <numeric>

#include "formats/element.h"
#include "fusion/rewrite_case.h"
#include "graph/evaluate.h"

namespace npurt {
namespace {

// In row-major order.
Shape addresses(const Access& access, const Shape& symbols) {
  Shape all{access.offset.evaluate(symbols)};
  for (const Factors& axis : access.axes) {
    for (const Factor& factor : axis) {
      const int64_t size = factor.size.evaluate(symbols);
      const int64_t stride = factor.stride.evaluate(symbols);
      Shape longer;
      for (const int64_t start : all) {
        for (int64_t i = 0; i < size; ++i) longer.push_back(start + i * stride);
      }
      all = std::move(longer);
    }
  }
  return all;
}

Shape axis_lengths(const Access& access) {
  Shape lengths;
  for (const Factors& axis : access.axes) {
    lengths.push_back(1);
    for (const Factor& factor : axis) lengths.back() *= factor.size.constant();
  }
  return lengths;
}

Shape counting(int64_t count, int64_t first = 0) {
  Shape numbers(count);
  std::iota(numbers.begin(), numbers.end(), first);
  return numbers;
}

class RandomViews : public RewriteCase {
 public:
  explicit RandomViews(unsigned seed) : choices_(seed) {}

  int64_t below(int64_t limit) { return static_cast<int64_t>(choices_() % limit); }

  // Sizes of up to four axes with that product.
  Shape split(int64_t count) {
    Shape sizes(1 + below(4), 1);
    for (int64_t prime = 2; count > 1; ++prime) {
      for (; count % prime == 0; count /= prime) sizes[below(std::ssize(sizes))] *= prime;
    }
    return sizes;
  }

  ValueId view(ValueId x, Shape sizes) {
    switch (below(4)) {
      case 0:
        return reshape(x, split(element_count(sizes)));
      case 1: {
        Shape order = counting(std::ssize(sizes));
        std::shuffle(order.begin(), order.end(), choices_);
        return transpose(x, order);
      }
      case 2: {
        const int64_t axis = below(std::ssize(sizes));
        const int64_t first = below(sizes[axis]);
        const int64_t last = below(sizes[axis]);
        const int64_t step = (last < first ? -1 : 1) * (below(2) == 0 ? 1 : 1 + below(3));
        const int64_t end = step > 0 ? last + 1 : last - 1 - sizes[axis];
        return op("Slice", {x, ints({first}), ints({end}), ints({axis}), ints({step})});
      }
      default:
        if (sizes.size() < 4) sizes.insert(sizes.begin(), 1);
        for (int64_t& size : sizes) size = size == 1 ? 1 + below(2) : size;
        return op("Expand", {x, ints(sizes)});
    }
  }

 private:
  std::mt19937 choices_;
};

TEST_CASE("a chain of views reads the elements that the ops' references move") {
  int expressed = 0;
  int with_factors = 0;
  for (unsigned seed = 0; seed < 2000; ++seed) {
    CAPTURE(seed);
    RandomViews c(seed);
    const int64_t count = Shape{1, 16, 24, 36, 60, 72}[c.below(6)];
    Tensor tensor = from_ints(DType::kI64, c.split(count), counting(count));
    ValueId x = c.input(tensor.shape, DType::kI64);
    std::optional<Access> access = dense_access(x, to_dims(tensor.shape));
    for (int step = 0; step < 6; ++step) {
      x = c.view(x, tensor.shape);
      const Node& node = c.graph.nodes.back();
      access = viewed(*access, c.graph, node);
      if (!access) break;
      std::vector<Tensor> operands{tensor};
      for (size_t i = 1; i < node.inputs.size(); ++i)
        operands.push_back(to_plain(*c.graph.values[node.inputs[i]].constant));
      tensor = evaluate_node(node, operands)[0];
      const Shape wanted = to_ints(tensor);
      REQUIRE(axis_lengths(*access) == tensor.shape);
      REQUIRE(addresses(*access, {}) == wanted);
      REQUIRE(is_dense(*access) == (wanted == counting(tensor.count(), wanted[0])));
      ++expressed;
      with_factors += has_one_stride_per_axis(*access) ? 0 : 1;
    }
  }
  // Giving up is always right, so it must not be the usual answer.
  CHECK(expressed > 9000);
  CHECK(with_factors > 500);
}

TEST_CASE("heads are split off, turned and flattened on symbolic sizes") {
  const Dim batch = Dim::symbol(0);
  const Dim tokens = Dim::symbol(1);
  // The keys of a merged projection, [batch, tokens, 3 x 2 heads x 4], as [batch x 2, tokens x 4].
  const Access projection = dense_access(0, {batch * tokens, 24});
  Access heads = reshaped(sliced(projection, 1, 8, 1, 8).value(), {batch, tokens, 2, 4}).value();
  std::swap(heads.axes[1], heads.axes[2]);
  const Access flat = reshaped(heads, {batch * 2, tokens * 4}).value();
  for (const Shape& sizes : {Shape{1, 1}, Shape{3, 5}, Shape{2, 8}}) {
    Shape wanted;
    for (int64_t row = 0; row < sizes[0] * 2; ++row) {
      for (int64_t column = 0; column < sizes[1] * 4; ++column)
        wanted.push_back((row / 2 * sizes[1] + column / 4) * 24 + 8 + row % 2 * 4 + column % 4);
    }
    CHECK(addresses(flat, sizes) == wanted);
  }
}

TEST_CASE("what strides cannot express is refused") {
  Access turned = dense_access(0, {2, 3});
  std::swap(turned.axes[0], turned.axes[1]);
  CHECK(!reshaped(turned, {2, 3}));
  CHECK(!sliced(reshaped(turned, {6}).value(), 0, 1, 1, 4));
}

}  // namespace
}  // namespace npurt
