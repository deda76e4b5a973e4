#include "graph/sizes/dim.h"

#include <doctest/doctest.h>

#include "base/error.h"
#include "graph/random_dim.h"

namespace npurt {

TEST_CASE("a Dim evaluates as plain integers do, and never falls below its lower bound") {
  RandomDims random(1);
  for (int round = 0; round < 2000; ++round) {
    const Sampled sample = random.draw(3);
    const auto bound = sample.dim.lower_bound();
    INFO(sample.dim.text());
    for (size_t i = 0; i < sample.values.size(); ++i) {
      REQUIRE(sample.dim.evaluate(random.points()[i]) == sample.values[i]);
      if (bound) REQUIRE(*bound <= sample.values[i]);
    }
  }
}

TEST_CASE("the form of a Dim is canonical") {
  RandomDims random(2);
  for (int round = 0; round < 300; ++round) {
    const Dim a = random.draw(2).dim;
    const Dim b = random.draw(2).dim;
    const Dim c = random.draw(1).dim;
    INFO(a.text(), " | ", b.text(), " | ", c.text());
    REQUIRE(a + b == b + a);
    REQUIRE((a * b) * c == a * (c * b));
    REQUIRE(a * (b + c) == a * b + a * c);
    REQUIRE((a + b - a - b).is_constant());
    REQUIRE(floor_div(a * 6 + 5, 6) == a);
    REQUIRE(ceil_div(a * 6 - 5, 6) == a);
    REQUIRE(a + 1 != a);
  }
}

TEST_CASE("an exact quotient times the divisor is the dividend") {
  RandomDims random(3);
  for (int round = 0; round < 500; ++round) {
    const Sampled a = random.draw(2);
    const Sampled b = random.draw(1);
    const Dim factor = Dim::symbol(round % RandomDims::kSymbols) * random.between(1, 5);
    INFO(a.dim.text(), " | ", b.dim.text());
    REQUIRE(exact_div(a.dim * factor, factor) == a.dim);
    const auto quotient = exact_div(a.dim, b.dim);
    for (size_t i = 0; quotient && i < a.values.size(); ++i) {
      REQUIRE(quotient->evaluate(random.points()[i]) * b.values[i] == a.values[i]);
    }
  }
  CHECK(!exact_div(Dim::symbol(0), 2));
}

TEST_CASE("a Dim that overflows is refused") {
  const Dim s = Dim::symbol(0);
  CHECK_THROWS_AS((s * s * s).evaluate(Shape{Dim::kMaxSymbol}), Error);
  CHECK_THROWS_AS(s * (int64_t{1} << 40) * (int64_t{1} << 40), Error);
}

TEST_CASE("substitution reaches into quotients") {
  const Dim a = Dim::symbol(0);
  const Dim b = Dim::symbol(1);
  const Dim size = a * b + floor_div(a + 3, 4) * 2 + 5;
  CHECK(size.substituted(Dims{a, b}) == size);
  CHECK(size.substituted(Dims{6, 7}) == 51);
  CHECK(size.substituted(Dims{b * 4, 1}) == b * 6 + 5);
}

}  // namespace npurt
