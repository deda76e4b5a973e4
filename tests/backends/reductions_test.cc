// The DVM's reductions of one tile against plain loops in double, and the order of their sums.
#include <doctest/doctest.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <random>

#include "backends/cpu/vm/row_reduction.h"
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

// With `chunk`, the terms come so many at a time, the last ones first. Behind the results lies a margin.
std::vector<float> reduce_tile(const cpu::RowReduction& reduction, const Tile& tile, bool over_inner,
                               int64_t chunk = 0) {
  const auto* data = reinterpret_cast<const std::byte*>(tile.numbers.data());
  const cpu::Terms terms = over_inner ? cpu::Terms{data, tile.outer, tile.stride, tile.inner, tile.step}
                                      : cpu::Terms{data, tile.inner, tile.step, tile.outer, tile.stride};
  std::vector<float> out(terms.rows + 16, kUntouched);
  std::vector<float> room(terms.rows * cpu::RowReduction::totals_for(terms.length));
  auto* totals = reinterpret_cast<std::byte*>(room.data());
  if (chunk == 0) {
    reduction.reduce(terms, totals, reinterpret_cast<std::byte*>(out.data()));
    return out;
  }
  for (int64_t first = (terms.length - 1) / chunk * chunk; first >= 0; first -= chunk) {
    reduction.add_chunk({data + first * terms.step * sizeof(float), terms.rows, terms.row_stride,
                         std::min(chunk, terms.length - first), terms.step},
                        first, totals);
  }
  reduction.finish(terms.rows, terms.length, totals, reinterpret_cast<std::byte*>(out.data()));
  return out;
}

bool reduces(dvm::Opcode opcode, Isa isa, const Tile& tile, bool over_inner) {
  const int64_t results = over_inner ? tile.outer : tile.inner;
  const std::vector<float> out =
      reduce_tile({opcode, DType::kF32, cpu::SumOf::kTerms, isa}, tile, over_inner);
  std::vector<double> terms;
  for (int64_t r = 0; r < results; ++r) {
    terms.clear();
    for (int64_t t = 0; t < (over_inner ? tile.inner : tile.outer); ++t)
      terms.push_back(
          tile.numbers[over_inner ? r * tile.stride + t * tile.step : t * tile.stride + r * tile.step]);
    if (!is_reduction_of(opcode, terms, out[r])) return false;
  }
  return std::count(out.begin() + results, out.end(), kUntouched) == 16;
}

void check_tile(const Tile& tile) {
  for (const Isa isa : supported_isas()) {
    for (const dvm::Opcode opcode : {kReduceSum, kReduceMax, kReduceMin}) {
      for (const bool over_inner : {true, false}) {
        CHECK_MESSAGE(reduces(opcode, isa, tile, over_inner),
                      fmt::format("{} over the {} axis of [{},{}] with strides {} and {} on {}",
                                  dvm::mnemonic(opcode), over_inner ? "inner" : "outer", tile.outer,
                                  tile.inner, tile.stride, tile.step, isa_name(isa)));
      }
    }
  }
}

TEST_CASE("tiles reduce at lengths off the vector width, broadcast or not") {
  for (const int64_t outer : {1, 3, 4, 9, 131}) {
    for (const int64_t inner : {1, 3, 4, 7, 8, 15, 16, 17, 33, 63, 64, 65, 128, 149, 387}) {
      // Numbers of one sign expose a wrong neutral element.
      for (const float centre : {-2.0F, 2.0F}) check_tile(random_tile(outer, inner, centre, 1));
      Tile tile = random_tile(outer, inner, 0, 1);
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
    check_tile(random_tile(5, 83, special, 0));
  }
}

// Each row is followed by zeros, up to `length`, and becomes a column.
Tile padded_and_turned(const Tile& tile, int64_t length) {
  Tile turned{length, tile.outer, tile.outer, 1, std::vector<float>(length * tile.outer)};
  for (int64_t i = 0; i < tile.outer * tile.inner; ++i)
    turned.numbers[i % tile.inner * tile.outer + i / tile.inner] =
        tile.numbers[i / tile.inner * tile.stride + i % tile.inner];
  return turned;
}

TEST_CASE("a sum has the same bits along and across vectors, in chunks, and with zeros behind it") {
  for (const int64_t rows : {1, 5, 19}) {
    for (const int64_t length : {3, 7, 13, 21, 127, 130, 1000, 16411}) {
      const Tile tile = random_tile(rows, length, 0.3F, 1);
      for (const Isa isa : supported_isas()) {
        for (const cpu::SumOf sum : {cpu::SumOf::kTerms, cpu::SumOf::kSquares, cpu::SumOf::kDifferences}) {
          INFO(rows, " rows of ", length, " on ", isa_name(isa), ", kind ", static_cast<int>(sum));
          const bool is_mean = sum == cpu::SumOf::kDifferences;
          const cpu::RowReduction reduction(is_mean ? kReduceMean : kReduceSum, DType::kF32, sum, isa);
          const std::vector<float> wanted = reduce_tile(reduction, tile, true);
          CHECK(reduce_tile(reduction, tile, true, 256) == wanted);
          CHECK(reduce_tile(reduction, padded_and_turned(tile, length), false, 128) == wanted);
          if (!is_mean)
            CHECK(reduce_tile(reduction, padded_and_turned(tile, 2 * length + 9), false) == wanted);
        }
      }
    }
  }
}

TEST_CASE("a norm's mean of equal terms is exact") {
  for (const Isa isa : supported_isas()) {
    const cpu::RowReduction mean(kReduceMean, DType::kF32, cpu::SumOf::kDifferences, isa);
    for (const float term : {101325.0F, 0.1F, -3.3333e30F}) {
      for (const int64_t length : {3, 49, 777, 50021})
        CHECK(reduce_tile(mean, random_tile(1, length, term, 0), true)[0] == term);
    }
  }
}

TEST_CASE("reductions keep denormals") { check_tile(random_tile(5, 83, 0, 1e-41F)); }

}  // namespace
}  // namespace npurt
