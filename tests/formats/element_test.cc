#include "formats/element.h"

#include <doctest/doctest.h>

#include <cmath>
#include <limits>

#include "formats/refusal.h"

namespace npurt {
namespace {

using enum DType;

constexpr double kInfinity = std::numeric_limits<double>::infinity();
constexpr double kNaN = std::numeric_limits<double>::quiet_NaN();

double decoded(DType dtype, uint64_t bits) {
  return load_double(dtype, reinterpret_cast<std::byte*>(&bits), 0);
}

uint64_t encoded(DType dtype, double value, bool saturate = true) {
  uint64_t bits = 0;
  store_double(dtype, reinterpret_cast<std::byte*>(&bits), 0, value, saturate);
  return bits;
}

// The numbers and codes are ml_dtypes's.
struct SmallFloat {
  DType dtype;
  double smallest;
  double largest;
  uint64_t largest_code;
  uint64_t overflow_code;
  uint64_t nan_code;
};

constexpr SmallFloat kSmallFloats[] = {
    {kF16, 0x1p-24, 65504, 0x7bff, 0x7c00, 0x7e00},
    {kBF16, 0x1p-133, 0x1.fep127, 0x7f7f, 0x7f80, 0x7fc0},
    {kF8E4M3FN, 0x1p-9, 448, 0x7e, 0x7f, 0x7f},
    {kF8E4M3FNUZ, 0x1p-10, 240, 0x7f, 0x80, 0x80},
    {kF8E5M2, 0x1p-16, 57344, 0x7b, 0x7c, 0x7e},
    {kF8E5M2FNUZ, 0x1p-17, 57344, 0x7f, 0x80, 0x80},
    {kF4E2M1, 0.5, 6, 0x7, 0x7, 0x8},
};

}  // namespace

TEST_CASE("small floats have their ranges and special codes") {
  for (const SmallFloat& type : kSmallFloats) {
    INFO(dtype_name(type.dtype));
    CHECK(decoded(type.dtype, 1) == type.smallest);
    CHECK(decoded(type.dtype, type.largest_code) == type.largest);
    CHECK(encoded(type.dtype, kNaN) == type.nan_code);
    CHECK(std::isnan(decoded(type.dtype, type.nan_code)) == (type.dtype != kF4E2M1));
    for (const double beyond : {type.largest * 2, kInfinity}) {
      CHECK(encoded(type.dtype, beyond, false) == type.overflow_code);
      CHECK(encoded(type.dtype, beyond) ==
            (dtype_bits(type.dtype) == 8 ? type.largest_code : type.overflow_code));
    }
  }
  CHECK(encoded(kF16, -0.0) == 0x8000);
  CHECK(encoded(kF8E4M3FNUZ, -1e-9) == 0);
  CHECK(encoded(kF8E4M3FN, 464, false) == 0x7e);
}

TEST_CASE("small floats round once, to nearest even, between every two neighbours") {
  for (const SmallFloat& type : kSmallFloats) {
    INFO(dtype_name(type.dtype));
    for (uint64_t code = 0; code < type.largest_code; ++code) {
      const double high = decoded(type.dtype, code + 1);
      const double tie = (decoded(type.dtype, code) + high) / 2;
      REQUIRE(decoded(type.dtype, encoded(type.dtype, -high)) == -high);
      REQUIRE(encoded(type.dtype, tie) == code + code % 2);
      REQUIRE(encoded(type.dtype, std::nextafter(tie, 0)) == code);
      REQUIRE(encoded(type.dtype, std::nextafter(tie, kInfinity)) == code + 1);
    }
  }
}

TEST_CASE("float8_e8m0 holds the powers of two") {
  for (int code = 0; code < 255; ++code) {
    CHECK(decoded(kF8E8M0, code) == std::ldexp(1.0, code - 127));
    CHECK(encoded(kF8E8M0, std::ldexp(1.0, code - 127)) == code);
  }
  CHECK(std::isnan(decoded(kF8E8M0, 255)));
  CHECK(to_doubles(from_doubles(kF8E8M0, {4}, {1.49, 1.5, 0, kInfinity})) ==
        std::vector{1.0, 2.0, 0x1p-127, 0x1p127});
  for (const double value : {0.0, -1.0, 0x1p128, kNaN}) CHECK(encoded(kF8E8M0, value, false) == 255);
}

TEST_CASE("a large integer becomes a float in one rounding") {
  const int64_t past_tie = (int64_t{1} << 60) + (int64_t{1} << 36) + 1;
  CHECK(to_doubles(from_ints(kF32, {3}, {past_tie, -past_tie, past_tie - 1})) ==
        std::vector{0x1.000002p60, -0x1.000002p60, 0x1p60});
}

TEST_CASE("doubles truncate and saturate into integers, and integers wrap") {
  using Limits = std::numeric_limits<int64_t>;
  const auto through = [](DType dtype) {
    return to_ints(from_doubles(dtype, {5}, {-1e30, -1.9, kNaN, 1.9, 1e30}));
  };
  CHECK(through(kI2) == Shape{-2, -1, 0, 1, 1});
  CHECK(through(kU4) == Shape{0, 0, 0, 1, 15});
  CHECK(through(kI8) == Shape{-128, -1, 0, 1, 127});
  CHECK(through(kU32) == Shape{0, 0, 0, 1, 0xffffffff});
  CHECK(through(kI64) == Shape{Limits::min(), -1, 0, 1, Limits::max()});
  CHECK(through(kU64) == Shape{0, 0, 0, 1, -1});
  CHECK(through(kBool) == Shape{1, 1, 1, 1, 1});
  CHECK(to_ints(from_ints(kI4, {3}, {8, -9, 23})) == Shape{-8, 7, 7});
  CHECK(to_ints(from_ints(kBool, {2}, {256, 0})) == Shape{1, 0});
  CHECK(to_doubles(from_ints(kU64, {1}, {Limits::min()})) == std::vector{0x1p63});
  check_refused("cannot hold 1 values", [] { from_doubles(kF32, {2}, {1.0}); });
}

TEST_CASE("narrow elements are packed low bits first") {
  CHECK(from_ints(kU4, {2}, {1, 2}).data[0] == std::byte{0x21});
  CHECK(from_ints(kI2, {3}, {1, -1, -2}).data[0] == std::byte{0b10'11'01});
}

}  // namespace npurt
