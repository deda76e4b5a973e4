// The DVM's reductions of one tile against plain loops in double.
#include "backends/cpu/vm/simd/reductions.h"

#include <doctest/doctest.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <optional>
#include <random>

#include "base/error.h"
#include "fusion/dvm/registry.h"

namespace npurt {
namespace {

using enum dvm::Opcode;
using Limits = std::numeric_limits<float>;

constexpr float kUntouched = -7777;

struct Tile {
  int64_t outer;
  int64_t inner;
  int64_t stride;
  int64_t step;
  std::vector<float> numbers;
};

// Between the rows lies NaN, which must not be read.
Tile random_tile(int64_t outer, int64_t inner, float centre, float spread) {
  std::mt19937 random(outer * 1000 + inner);
  Tile tile{outer, inner, inner + 3, 1, std::vector<float>(outer * (inner + 3), Limits::quiet_NaN())};
  for (int64_t i = 0; i < outer * inner; ++i)
    tile.numbers[i / inner * tile.stride + i % inner] =
        centre + spread * (static_cast<float>(random() % 2001) / 1000 - 1);
  return tile;
}

// A sum of n terms may be off by n half-ulps of the sum of their sizes. Maxima and minima are exact.
bool is_reduction_of(dvm::Opcode opcode, const std::vector<double>& terms, double got) {
  double exact = terms[0];
  double size = std::abs(exact);
  for (size_t i = 1; i < terms.size(); ++i) {
    const bool beats = opcode == kReduceMax ? terms[i] > exact : terms[i] < exact;
    exact = opcode == kReduceSum ? exact + terms[i] : (beats || std::isnan(terms[i]) ? terms[i] : exact);
    size += std::abs(terms[i]);
  }
  if (std::isnan(exact)) return std::isnan(got);
  if (opcode != kReduceSum || std::isinf(exact)) return got == exact;
  return std::abs(got - exact) <= static_cast<double>(terms.size()) * 0x1p-24 * size;
}

// With `earlier`, the reduction resumes from that result.
bool reduces(dvm::Opcode opcode, Isa isa, const Tile& tile, bool over_inner, std::optional<float> earlier) {
  const int64_t results = over_inner ? tile.outer : tile.inner;
  std::vector<float> out(results, earlier.value_or(Limits::quiet_NaN()));
  out.resize(results + 16, kUntouched);
  const cpu::ReduceFunctions functions = cpu::reduce_functions(opcode, false, isa);
  (over_inner ? functions.over_inner : functions.over_outer)(
      {reinterpret_cast<const std::byte*>(tile.numbers.data()), tile.stride, tile.step}, tile.outer,
      tile.inner, out.data(), earlier.has_value());
  std::vector<double> terms;
  for (int64_t r = 0; r < results; ++r) {
    terms.assign(earlier ? 1 : 0, earlier.value_or(0));
    for (int64_t t = 0; t < (over_inner ? tile.inner : tile.outer); ++t)
      terms.push_back(
          tile.numbers[over_inner ? r * tile.stride + t * tile.step : t * tile.stride + r * tile.step]);
    if (!is_reduction_of(opcode, terms, out[r])) return false;
  }
  return std::count(out.begin() + results, out.end(), kUntouched) == 16;
}

void check_tile(const Tile& tile, std::optional<float> earlier = std::nullopt) {
  for (const Isa isa : supported_isas()) {
    for (const dvm::Opcode opcode : {kReduceSum, kReduceMax, kReduceMin}) {
      for (const bool over_inner : {true, false}) {
        CHECK_MESSAGE(reduces(opcode, isa, tile, over_inner, earlier),
                      fmt::format("{} over the {} axis of [{},{}] with strides {} and {} on {}",
                                  dvm::mnemonic(opcode), over_inner ? "inner" : "outer", tile.outer,
                                  tile.inner, tile.stride, tile.step, isa_name(isa)));
      }
    }
  }
}

TEST_CASE("tiles reduce at lengths off the vector width, afresh and resumed, broadcast or not") {
  for (const int64_t outer : {1, 3, 4, 9}) {
    for (const int64_t inner : {1, 3, 4, 7, 8, 15, 16, 17, 33, 63, 64, 65, 149}) {
      // Numbers of one sign expose a wrong neutral element.
      for (const float centre : {-2.0F, 2.0F}) check_tile(random_tile(outer, inner, centre, 1));
      Tile tile = random_tile(outer, inner, 0, 1);
      check_tile(tile, 0.5F);
      tile.step = 0;
      check_tile(tile);
      tile.stride = 0;
      tile.step = 1;
      check_tile(tile);
    }
  }
}

TEST_CASE("a NaN or an infinity reaches the reduction from any lane") {
  for (const float special : {Limits::quiet_NaN(), Limits::infinity(), -Limits::infinity()}) {
    for (int64_t column = 0; column < 83; ++column) {
      Tile tile = random_tile(5, 83, 0, 1);
      tile.numbers[column % 5 * tile.stride + column] = special;
      check_tile(tile);
    }
    check_tile(random_tile(5, 83, 0, 1), special);
    check_tile(random_tile(5, 83, special, 0));
    check_tile(random_tile(5, 83, special, 0), -special);
  }
}

TEST_CASE("reductions keep denormals") { check_tile(random_tile(5, 83, 0, 1e-41F)); }

}  // namespace
}  // namespace npurt
