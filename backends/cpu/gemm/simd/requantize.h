// The epilogues that quantized networks have between their layers, in one pass over a panel. Each operation
// rounds as the bytecode's would, so the results have the same bits.
#pragma once

#include <cstddef>
#include <optional>

#include "backends/cpu/gemm/simd/panel_kernels.h"

namespace npurt::cpu {

// Rounds, adds the zero point and saturates. NaN gives the byte 0.
struct ByteRounding {
  float zero_point = 0;
  // Before the zero point is added.
  float lowest = 0;
  float highest = 0;
};

// (number - zero_point) * scale
struct Dequantization {
  float zero_point = 0;
  float scale = 1;
};

// The steps in their order. Without the last, the result is stored as float32.
struct Requantization {
  enum class Residual { kNone, kFloats, kUnsigned, kSigned };

  float factor = 1;
  std::optional<ByteRounding> first_rounding;  // Followed by `widening`.
  Dequantization widening;
  Residual residual = Residual::kNone;  // It is added, after its own dequantization.
  Dequantization residual_widening;
  float divisor = 1;
  std::optional<ByteRounding> last_rounding;
};

// One panel. The strides of `residual` and `target` count bytes.
struct RequantizeArgs {
  const Requantization& steps;
  int64_t rows;
  Panels<float> results;
  Panels<std::byte> residual;
  Panels<std::byte> target;
};

using RequantizeFunction = void (*)(const RequantizeArgs&);

RequantizeFunction requantize_function(Isa isa);

}  // namespace npurt::cpu
