// The passes that quantized networks have between their layers, each over one panel. Every operation rounds
// as the bytecode's would, so the results have the same bits.
#pragma once

#include <cstddef>
#include <optional>

#include "backends/cpu/gemm/simd/panel_kernels.h"

namespace npurt::cpu {

// result[r][l] = sums[16 r + l] * scales[l] * row_scales[r] + biases[l]. Each operation rounds.
struct ScaledSums {
  const int32_t* sums;
  const float* scales;
  const float* biases = nullptr;
  const float* row_scales = nullptr;
};

// Bounds, rounds, adds the zero point and saturates. NaN gives the byte 0.
struct ByteRounding {
  bool is_signed = false;
  int32_t zero_point = 0;
  float lowest = -std::numeric_limits<float>::infinity();
  float highest = std::numeric_limits<float>::infinity();
};

// How elements in memory become floats.
struct Widening {
  enum class Kind {
    kFloats,    // number * scale
    kUnsigned,  // (byte - zero_point) * scale
    kSigned,
    kTable  // table[byte], for a source alone.
  };

  Kind kind = Kind::kFloats;
  int32_t zero_point = 0;
  float scale = 1;
};

// The steps in their order. Without the last, the result is stored as float32.
struct Requantization {
  enum class Operation { kNone, kAdd, kMultiply, kMultiplyNegatives };

  Widening source;
  Operation operation = Operation::kNone;
  Widening operand;
  float divisor = 1;
  std::optional<ByteRounding> rounding;
};

// The strides count bytes.
struct PassArgs {
  int64_t rows;
  const ScaledSums* sums;  // Where it is not null, it stands for the source.
  Panels<std::byte> source;
  Panels<std::byte> operand;
  Panels<std::byte> target;
  const std::byte* table;  // Of 256 elements.
};

struct RequantizeKernels {
  void (*scale)(const ScaledSums&, int64_t rows, const PanelOutput&);
  void (*requantize)(const Requantization&, const PassArgs&);
  // From bytes to bytes. Without a table it copies them.
  void (*look_up)(const PassArgs&);
};

RequantizeKernels requantize_kernels(Isa isa);

}  // namespace npurt::cpu
