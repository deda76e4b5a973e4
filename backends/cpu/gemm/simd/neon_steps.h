// The inner loop of NEON's float32 and sdot tiles. In each step, a row has a word of 4 bytes and a panel has
// 64 bytes, and the instruction takes the word from a lane, so that nothing needs to be spread.
//
// A little core runs in order, so each operand is loaded six multiplications before its first use. That fills
// all 32 registers where there are 24 sums. The multiplications are volatile assembly, which GCC moves no
// load across. bench/cpu/arm_loops.py shows what a change does.
#pragma once

#include <arm_neon.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <type_traits>
#include <utility>

#define NPURT_NEON_INLINE inline __attribute__((always_inline))

namespace npurt::cpu {

// Each takes its sum by value, since GCC would keep an array in memory if assembly wrote to it.
template <int kLane, typename Weights, typename Words>
NPURT_NEON_INLINE float32x4_t add_by_lane(float32x4_t sum, Weights weights, Words words) {
  asm volatile("fmla %0.4s, %1.4s, %2.s[%c3]" : "+w"(sum) : "w"(weights), "w"(words), "i"(kLane));
  return sum;
}

template <int kLane, typename Weights, typename Words>
NPURT_NEON_INLINE int32x4_t add_by_lane(int32x4_t sum, Weights weights, Words words) {
  asm volatile(".arch armv8.4-a+crypto\n\tsdot %0.4s, %1.16b, %2.4b[%c3]"
               : "+w"(sum)
               : "w"(weights), "w"(words), "i"(kLane));
  return sum;
}

// In place of a table of offsets that are 0, 1, 2...
struct ConsecutiveSteps {
  int64_t first = 0;

  int64_t operator[](int64_t step) const { return first + step; }
  ConsecutiveSteps operator+(int64_t steps) const { return {first + steps}; }
  bool operator==(const ConsecutiveSteps&) const = default;
};

// A turn is kLanes steps whose words are consecutive: 1 or 4.
template <int kRows, int kVectors, int kLanes>
class NeonSteps {
 public:
  // Step k reads word offsets[k] of each row. `count` is a multiple of kLanes, and fetch() is called once for
  // every four steps or fewer. `sums` is an array [kRows][kVectors] of Highway's vectors, or a flat one.
  template <typename Sums, typename Row, typename Offsets, typename Fetch>
  static NPURT_NEON_INLINE void add(Sums& sums, const Row (&rows)[kRows], Offsets offsets, int64_t count,
                                    const void* panels, int64_t panel_bytes, const Fetch& fetch) {
    if (count == 0) return;
    const auto* b = static_cast<const uint8_t*>(panels);
    NeonSteps loop;
    loop.panel_bytes_ = panel_bytes;
    loop.start(rows, offsets[0], b, std::make_integer_sequence<int, kLead>());
    constexpr auto kOps = std::make_integer_sequence<int, kTurnOps>();
    const Offsets last = offsets + (count - kLanes);
    int64_t nexts[4]{kLanes, kLanes + 1, kLanes + 2, kLanes + 3};
    if constexpr (kLanes == 1) asm("" : "+r"(nexts[0]), "+r"(nexts[1]), "+r"(nexts[2]), "+r"(nexts[3]));
    for (const Offsets end = offsets + ((count - 1) & -4); offsets != end;
         offsets = offsets + 4, b += 4 * kStep) {
      fetch();
#pragma GCC unroll 4
      for (int64_t k = 0; k < 4; k += kLanes)
        loop.turn(sums, rows, b + k * kStep, offsets, nexts[k], b + (k + kLanes) * kStep, kOps);
    }
    // The last turn loads its own operands again, since there may be nothing beyond them.
    for (fetch();; offsets = offsets + kLanes, b += kLanes * kStep) {
      const int64_t next = offsets != last ? kLanes : 0;
      loop.turn(sums, rows, b, offsets, next, b + next * kStep, kOps);
      if (next == 0) return;
    }
  }

 private:
  using Words = std::conditional_t<kLanes == 1, float, float32x4_t>;
  static constexpr int64_t kStep = 64;
  static constexpr int kStepOps = kRows * kVectors;
  static constexpr int kTurnOps = kLanes * kStepOps;
  // Beside 24 sums, the registers of fewer rows allow less.
  static constexpr int kLead = std::min(6, kStepOps < 24 ? kStepOps : kRows);

  // Many rows pass by the weights, which stay in registers for the step; with few it is the other way round.
  // Two vectors of weights are then loaded between the words, so that no two loads come together.
  static constexpr bool kRowsPass = kLanes == 1 && kRows > 6;
  static_assert(!kRowsPass || kVectors == 2);
  static constexpr int lane_of(int op) { return op / kStepOps; }
  static constexpr int row_of(int op) { return kRowsPass ? op / kVectors : op % kRows; }
  static constexpr int vector_of(int op) { return kRowsPass ? op % kVectors : op % kStepOps / kRows; }
  static constexpr bool is_first_of_weights(int op) { return row_of(op) == 0; }
  static constexpr bool is_first_of_words(int op) { return vector_of(op) == 0 && lane_of(op) == 0; }

  template <int kRow, int kVector, typename Sums>
  static NPURT_NEON_INLINE auto& element(Sums& sums) {
    if constexpr (std::rank_v<Sums> == 2) {
      return sums[kRow][kVector];
    } else {
      return sums[kRow * kVectors + kVector];
    }
  }

  // What operation kOp of a turn is the first to use.
  template <int kOp>
  NPURT_NEON_INLINE void load_weights(const uint8_t* b) {
    if constexpr (is_first_of_weights(kOp))
      next_weights_[vector_of(kOp)] =
          vld1q_u8(b + lane_of(kOp) * kStep + vector_of(kOp) / 4 * panel_bytes_ + vector_of(kOp) % 4 * 16);
  }

  template <int kOp, typename Row>
  NPURT_NEON_INLINE void load_words(const Row (&rows)[kRows], int64_t offset) {
    if constexpr (is_first_of_words(kOp)) {
      Words words;
      std::memcpy(&words, reinterpret_cast<const std::byte*>(rows[row_of(kOp)]) + 4 * offset, sizeof(words));
      next_words_[row_of(kOp)] = words;
    }
  }

  // GCC would load it just before it is needed, or with a form of address that holds up the multiplications.
  NPURT_NEON_INLINE void load_offset(const int64_t* offsets, int64_t next) {
    asm volatile("ldr %0, [%1, %2, lsl #3]"
                 : "=r"(next_offset_)
                 : "r"(offsets), "r"(next), "Q"(*reinterpret_cast<const int64_t(*)[5]>(offsets)));
  }
  NPURT_NEON_INLINE void load_offset(ConsecutiveSteps offsets, int64_t next) { next_offset_ = offsets[next]; }

  template <typename Row, int... kOps>
  NPURT_NEON_INLINE void start(const Row (&rows)[kRows], int64_t offset, const uint8_t* b,
                               std::integer_sequence<int, kOps...> /*ops*/) {
    offset_ = offset;
    (load_weights<kOps>(b), ...);
    (load_words<kOps>(rows, offset), ...);
  }

  template <int kOp, typename Sums, typename Row, typename Offsets>
  NPURT_NEON_INLINE void operate(Sums& sums, const Row (&rows)[kRows], const uint8_t* b, Offsets offsets,
                                 int64_t next, const uint8_t* next_b) {
    constexpr int kRow = row_of(kOp);
    constexpr int kVector = vector_of(kOp);
    if constexpr (is_first_of_weights(kOp)) weights_[kVector] = next_weights_[kVector];
    if constexpr (is_first_of_words(kOp)) words_[kRow] = next_words_[kRow];
    auto& sum = element<kRow, kVector>(sums);
    sum.raw = add_by_lane<lane_of(kOp)>(sum.raw, weights_[kVector], words_[kRow]);

    if constexpr (kOp == std::min(3, kTurnOps - kLead)) load_offset(offsets, next);
    if constexpr (!kRowsPass) {
      load_weights<(kOp + kLead) % kTurnOps>(kOp + kLead < kTurnOps ? b : next_b);
    } else if constexpr (constexpr int kLeft = kTurnOps - kOp; kLeft == kLead + 1 || kLeft == kLead - 1) {
      load_weights<kLeft == kLead + 1 ? 0 : 1>(next_b);
    }
    load_words<(kOp + kLead) % kTurnOps>(rows, kOp + kLead < kTurnOps ? offset_ : next_offset_);
  }

  template <typename Sums, typename Row, typename Offsets, int... kOps>
  NPURT_NEON_INLINE void turn(Sums& sums, const Row (&rows)[kRows], const uint8_t* b, Offsets offsets,
                              int64_t next, const uint8_t* next_b,
                              std::integer_sequence<int, kOps...> /*ops*/) {
    (operate<kOps>(sums, rows, b, offsets, next, next_b), ...);
    offset_ = next_offset_;
  }

  int64_t panel_bytes_;
  int64_t offset_;
  int64_t next_offset_;
  Words words_[kRows];
  Words next_words_[kRows];
  uint8x16_t weights_[kVectors];
  uint8x16_t next_weights_[kVectors];
};

}  // namespace npurt::cpu
