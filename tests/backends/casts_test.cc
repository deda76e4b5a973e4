// The DVM's casts against formats/element.h. All are exact.
#include <doctest/doctest.h>

#include <cmath>
#include <numeric>

#include "backends/tile_check.h"
#include "base/error.h"
#include "formats/element.h"

namespace npurt {
namespace {

using enum DType;

constexpr DType kCastable[] = {kF32, kF16, kBF16, kI8, kU8, kI16, kU16, kI32, kU32, kI64, kU64, kBool};

void check_cast(const Tensor& input, DType to) {
  const bool wraps = !is_float(input.dtype) && is_integer(to);
  const Tensor wanted =
      wraps ? from_ints(to, input.shape, to_ints(input)) : from_doubles(to, input.shape, to_doubles(input));
  for (const Isa isa : supported_isas()) {
    INFO(fmt::format("{} to {} on {}", dtype_name(input.dtype), dtype_name(to), isa_name(isa)));
    const TileFunction function = cpu::cast_function(input.dtype, to, isa);
    const Tensor got = apply_to_row(function, {input}, to);
    std::string problem;
    for (int64_t i = 0, count = input.count(); i < count && problem.empty(); ++i) {
      if (load_bits(to, got.data, i) == load_bits(to, wanted.data, i)) continue;
      const double number = load_double(to, got.data, i);
      const double exact = load_double(to, wanted.data, i);
      if (!std::isnan(number) || !std::isnan(exact))
        problem = fmt::format("{} gives {}, not {}", load_double(input.dtype, input.data, i), number, exact);
    }
    CHECK_MESSAGE(problem.empty(), problem);
    check_tiles(function, {input}, to);
  }
}

// Every bit pattern of a type of up to 16 bits, as a row of 65,536.
Tensor all_patterns(DType dtype) {
  Tensor tensor = Tensor::allocate(dtype, {1 << 16});
  for (int64_t i = 0; i < 1 << 16; ++i) store_bits(dtype, tensor.data, i, i % (1 << dtype_bits(dtype)));
  return tensor;
}

TEST_CASE("casts between all of the DVM's types are exact") {
  std::vector<double> floats = special_floats();
  for (const double number : swept_floats(2001)) floats.push_back(number);
  std::vector<int64_t> ints = awkward_ints();
  for (int64_t number = -300; number <= 300; ++number) ints.push_back(number);
  for (const DType from : kCastable) {
    const Tensor input = is_float(from) ? from_doubles(from, {std::ssize(floats)}, floats)
                                        : from_ints(from, {std::ssize(ints)}, ints);
    for (const DType to : kCastable) check_cast(input, to);
  }
}

TEST_CASE("int64 becomes float32 wherever in a row the first large number stands") {
  for (const int64_t large : {int64_t{1} << 31, -(int64_t{1} << 31) - 1, (int64_t{1} << 32) + 5}) {
    for (size_t place = 0; place < 40; place += 3) {
      std::vector<int64_t> ints(401, -(int64_t{1} << 31));
      std::iota(ints.begin() + 1, ints.end(), -20);
      ints[place] = large;
      check_cast(from_ints(kI64, {std::ssize(ints)}, ints), kF32);
    }
  }
}

TEST_CASE("every f16, bf16 and byte widens exactly") {
  for (const DType half : {kF16, kBF16}) check_cast(all_patterns(half), kF32);
  for (const DType byte : {kI8, kU8, kBool}) check_cast(all_patterns(byte), kI32);
}

TEST_CASE("floats round to nearest even at every f16 and bf16, and on both sides of every tie") {
  for (const DType half : {kF16, kBF16}) {
    const std::vector<double> halves = to_doubles(all_patterns(half));
    std::vector<float> floats;
    for (size_t i = 1; i < halves.size(); ++i) {
      // The tie between the largest number and infinity lies where one more step would put it.
      const double next = std::isinf(halves[i]) ? 2 * halves[i - 1] - halves[i - 2] : halves[i];
      const auto tie = static_cast<float>((halves[i - 1] + next) / 2);
      floats.insert(floats.end(), {static_cast<float>(halves[i]), tie, std::nextafter(tie, 0.0F),
                                   std::nextafter(tie, tie * INFINITY)});
    }
    check_cast(Tensor::of(kF32, {std::ssize(floats)}, floats), half);
  }
}

TEST_CASE("a NaN whose payload is in the bits that narrowing drops stays NaN") {
  std::vector<uint32_t> bits(512);
  for (uint32_t i = 0; i < bits.size(); ++i)
    bits[i] = i << 31 | (i % 4 < 2 ? 0x7f800001 + i : 0x7fffffff - i);
  for (const DType to : {kF16, kBF16, kI32, kBool}) check_cast(Tensor::of(kF32, {512}, bits), to);
}

}  // namespace
}  // namespace npurt
