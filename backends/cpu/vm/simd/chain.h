// A run of elementwise instructions, interpreted on an accumulator of eight vectors that never leaves the
// registers. An instruction costs one jump for the eight, and memory is read and written while it computes.
//
// Values are f32, or bools as an i32 that is 0 or 1.
#pragma once

#include <array>
#include <cstdint>
#include <span>

#include "backends/cpu/vm/simd/maps.h"

namespace npurt::cpu {

// What a link computes in place of its opcode.
enum class Idiom : uint8_t {
  kNone,
  kHardSwish,      // x min(max(x numbers[0] + numbers[1], numbers[2]), numbers[3])
  kLeakyRelu,      // x < 0 ? x operand : x
  kSoftmaxWeight,  // See dvm::kSoftmaxWeight.
};

// accumulator = opcode(accumulator, operand, second). kLoad and kStore move the accumulator.
struct Link {
  // As the operand of a kMul.
  static constexpr uint8_t kAccumulator = 255;
  // As an operand: numbers[0], which is not NaN.
  static constexpr uint8_t kNumber = 254;

  dvm::Opcode opcode;
  Idiom idiom = Idiom::kNone;
  bool reversed = false;  // The operand comes first.
  uint8_t operand = 0;
  uint8_t second = 0;  // Of kSelect.
  std::array<float, 4> numbers{};
};

// Memory that the next tile needs. It is prefetched a few lines with each block of a chain.
struct Lookahead {
  struct Range {
    const std::byte* next;
    const std::byte* end;
  };
  std::array<Range, 16> ranges;
  int count = 0;
  int lines_per_64 = 0;  // For every 64 elements that a chain computes.
};

// Of links too, where a select counts twice. A quarter of them may be temporaries.
inline constexpr int kMaxChainOperands = 96;

struct ChainArgs {
  std::span<const Link> links;
  // Inputs, then outputs, which have a step of 1 and overlap no other. Links number temporaries after them.
  std::span<const TileOperand> operands;
  size_t inputs = 0;
  int64_t outer = 1;
  int64_t inner = 1;
  Lookahead* lookahead = nullptr;
  // Whether the last link's store may pass by the cache. The caller then ends with hwy::FlushStream().
  bool streams = false;
};

using ChainFunction = void (*)(const ChainArgs&);

// For the elementwise opcodes on floats and bools, but for kCast and those that have a map_function().
ChainFunction chain_function(Isa isa);

}  // namespace npurt::cpu
