// Rotary(x, cos, sin) = u cos + r sin on the last axis, where `mode` tells what u and r are:
//
//   0 half             u = x,  r = [-b, a] for the halves a, b
//   1 interleave       u = x,  r[2i] = -x[2i+1], r[2i+1] = x[2i]
//   2 quarter          u = x,  r = [-b, a, -d, c] for the quarters a, b, c, d
//   3 interleave-half  u = [e, o], r = [-o, e] for the even and the odd elements
//
// The operands broadcast, except that x has the result's last axis.
#pragma once

#include <cstdint>

#include "graph/attributes.h"

namespace npurt {

enum class RotaryMode { kHalf, kInterleave, kQuarter, kInterleaveHalf };

// Refuses an unknown one.
RotaryMode rotary_mode(const Attributes& attributes);

// Calls turn(a, b, i, j) for each pair in a row of `width`: x[a] and x[b] are turned into y[i] and y[j].
template <typename Turn>
void for_each_pair(RotaryMode mode, int64_t width, Turn turn) {
  const int64_t half = width / 2;
  if (mode == RotaryMode::kInterleave) {
    for (int64_t i = 0; i < half; ++i) turn(2 * i, 2 * i + 1, 2 * i, 2 * i + 1);
  } else if (mode == RotaryMode::kInterleaveHalf) {
    for (int64_t i = 0; i < half; ++i) turn(2 * i, 2 * i + 1, i, half + i);
  } else {
    const int64_t apart = mode == RotaryMode::kHalf ? half : half / 2;
    for (int64_t first = 0; first < width; first += 2 * apart) {
      for (int64_t i = first; i < first + apart; ++i) turn(i, i + apart, i, i + apart);
    }
  }
}

}  // namespace npurt
