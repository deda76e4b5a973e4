#include "base/checked.h"

#include <doctest/doctest.h>

#include <cmath>
#include <limits>

namespace npurt {

TEST_CASE("sums and products are exact up to the limit and refused beyond it") {
  constexpr int64_t kMax = std::numeric_limits<int64_t>::max();
  CHECK(checked_add(kMax - 1, 1) == kMax);
  CHECK(checked_mul(kMax / 7, 7) == kMax);
  CHECK_THROWS_AS(checked_add(kMax, 1), Error);
  CHECK_THROWS_AS(checked_add(-kMax, -2), Error);
  CHECK_THROWS_AS(checked_mul(int64_t{1} << 32, int64_t{1} << 31), Error);
  CHECK_THROWS_AS(checked_mul(-kMax - 1, -1), Error);
  CHECK_THROWS_AS(round_up(kMax, 16), Error);
  CHECK(ceil_div(kMax, 2) == int64_t{1} << 62);
}

TEST_CASE("divisions round as their names say") {
  for (int a = -20; a <= 20; ++a) {
    for (int b = 1; b <= 7; ++b) {
      const double quotient = static_cast<double>(a) / b;
      CHECK(floor_div(a, b) == std::floor(quotient));
      CHECK(floor_div(a, -b) == std::floor(-quotient));
      if (a < 0) continue;
      CHECK(ceil_div(a, b) == std::ceil(quotient));
      CHECK(round_up(a, b) == std::ceil(quotient) * b);
    }
  }
}

}  // namespace npurt
