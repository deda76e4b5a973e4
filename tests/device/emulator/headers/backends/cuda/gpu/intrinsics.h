// The emulator's form of the header of this name, from the descriptions of the instructions in PTX's manual.
#pragma once

#include <bit>
#include <cmath>
#include <cstdint>

#include "backends/simt/arithmetic.h"
#include "device/emulator/threads.h"

namespace npurt::cuda {

using simt::kWarp;
using simt::Type;
using simt::Word;

inline void allow_next_kernel() {}
inline void await_last_kernel() { emulator::note_begun(); }
inline void begin_kernel() { await_last_kernel(); }
inline void prefetch_line(const void* /*address*/) {}

inline void prefetch_bytes(const char* start, int bytes) {
  if (bytes <= 0) return;
  static_cast<const volatile char&>(start[bytes - 1]) + 0;
  if ((reinterpret_cast<size_t>(start) | bytes) % 16 != 0) std::abort();
}

template <typename Element>
Element* dynamic_shared() {
  return reinterpret_cast<Element*>(emulator::shared_memory());
}

inline float fast_exp2(float x) { return x < -126 ? 0 : std::exp2(x); }

inline void start_copy(void* target, const void* source, bool reads) {
  *static_cast<uint4*>(target) = reads ? load_aligned(static_cast<const uint4*>(source)) : uint4{};
}

inline void await_copies() {}

template <bool kTransposed>
void load_matrices(Word (&parts)[4], const void* row) {
  const auto rows = emulator::from_lanes(load_aligned(static_cast<const uint4*>(row)));
  const auto element = [&](unsigned line, unsigned column) -> Word {
    return std::bit_cast<std::array<uint16_t, 8>>(rows(line))[column];
  };
  const unsigned group = emulator::own_lane() / 4;
  const unsigned pair = emulator::own_lane() % 4 * 2;
  for (unsigned part = 0; part < 4; ++part) {
    parts[part] = kTransposed ? element(8 * part + pair, group) | element(8 * part + pair + 1, group) << 16
                              : element(8 * part + group, pair) | element(8 * part + group, pair + 1) << 16;
  }
}

// `dot` multiplies the elements of two words.
template <typename Sum, typename Dot>
void multiply_words(Sum (&sums)[4], const Word (&left)[4], const Word* right, const Dot& dot) {
  const auto words = emulator::from_lanes(std::array{left[0], left[1], left[2], left[3], right[0], right[1]});
  const unsigned lane = emulator::own_lane();
  for (unsigned i = 0; i < 4; ++i) {
    for (unsigned member = 0; member < 4; ++member) {
      const auto row = words(lane / 4 * 4 + member);
      const auto column = words((lane % 4 * 2 + i % 2) * 4 + member);
      sums[i] += dot(row[i / 2], column[4]) + dot(row[2 + i / 2], column[5]);
    }
  }
}

template <Type kType>
float half_of(Word pair, int half) {
  const auto bits = static_cast<uint16_t>(pair >> 16 * half);
  if (kType == Type::kBF16) return simt::as_float(Word{bits} << 16);
  if ((bits & 0x7c00) == 0x7c00) return simt::from_f16(bits);
  return simt::as_float((bits & 0x8000U) << 16 | (bits & 0x7fffU) << 13) * 0x1p112F;
}

template <Type kType>
void multiply(float (&sums)[4], const Word (&left)[4], const Word* right) {
  multiply_words(sums, left, right, [](Word a, Word b) {
    return half_of<kType>(a, 0) * half_of<kType>(b, 0) + half_of<kType>(a, 1) * half_of<kType>(b, 1);
  });
}

inline void multiply_bytes(int (&sums)[4], const Word (&left)[4], const Word* right) {
  multiply_words(sums, left, right, [](Word a, Word b) { return __dp4a(a, b, 0); });
}

inline bool count_arrival(unsigned* counter, unsigned blocks) {
  return atomicInc(counter, blocks - 1) == blocks - 1;
}

}  // namespace npurt::cuda
