// Integer arithmetic on sizes, which come from files and callers and so may overflow.
#pragma once

#include <cstdint>

#include "base/error.h"

namespace npurt {

inline int64_t checked_add(int64_t a, int64_t b) {
  int64_t sum = 0;
  if (__builtin_add_overflow(a, b, &sum)) fail(ErrorCode::kInvalidArgument, "size {} + {} overflows", a, b);
  return sum;
}

inline int64_t checked_mul(int64_t a, int64_t b) {
  int64_t product = 0;
  if (__builtin_mul_overflow(a, b, &product)) {
    fail(ErrorCode::kInvalidArgument, "size {} x {} overflows", a, b);
  }
  return product;
}

// Rounds toward minus infinity.
constexpr int64_t floor_div(int64_t a, int64_t b) {
  return a / b - (a % b != 0 && (a < 0) != (b < 0) ? 1 : 0);
}

// For a >= 0 and b > 0.
constexpr int64_t ceil_div(int64_t a, int64_t b) { return a / b + (a % b != 0 ? 1 : 0); }

inline int64_t round_up(int64_t a, int64_t multiple) { return checked_mul(ceil_div(a, multiple), multiple); }

}  // namespace npurt
