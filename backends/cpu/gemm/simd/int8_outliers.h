// The inner loops of gemm/outlier_split.h.
#pragma once

#include <array>
#include <cstdint>
#include <span>

#include "backends/cpu/gemm/simd/int8_panels.h"

namespace npurt::cpu {

// What a packed word lacks, or a part of that. Sums of two of its products are exact.
struct Outlier {
  int32_t word;
  uint16_t sums;     // The offset of its row's, in bytes.
  uint16_t weights;  // And of its step's.
};

inline constexpr int kMostParts = 3;

struct SplitArgs {
  const uint8_t* a;
  const int64_t* rows;  // Like the steps, as in Int8ProductArgs.
  int64_t row_count;    // 1024 at most.
  const int64_t* steps;
  int64_t step_count;
  // Between them, no weight that a byte meets is larger in magnitude: [step][4], by way of `order` unless
  // that is null.
  std::array<const uint8_t*, 2> largest;
  const uint16_t* order;
  DotForm form;        // Of quads or pairs.
  int32_t center;      // For a swapped form, it is taken off each byte, and is from 64 to 192. Otherwise 0.
  int64_t most_words;  // That may have outliers.

  uint8_t* packed;
  uint64_t* flags;  // Room for one to each four lines of the same rows, or fewer at their end.
  // -128 times the sum of each row's bytes less the center. It has room for four to each row of a line, and
  // may be null unless the form is swapped.
  int32_t* row_starts;
  Outlier* outliers;  // Room for kMostParts to each such word, and one more.
};

struct OutlierKernels {
  // largest[step][depth] = the largest magnitude among the columns of so many consecutive panels
  void (*find_largest)(const int8_t* weights, int64_t panels, int64_t steps, uint8_t* largest);
  // Returns the number of outliers, or -1 as soon as it finds too many.
  int64_t (*split)(const SplitArgs&);
  // Copies the steps of a panel, in `order` unless that is null. `flips` gives them as a swapped form takes
  // them.
  void (*arrange)(const int8_t* panel, const uint16_t* order, int64_t steps, bool flips, int8_t* to);
  // Adds each one's products to the sums of its row.
  void (*add)(std::span<const Outlier> outliers, const int8_t* panel, DotForm form, int32_t* sums);
};

OutlierKernels outlier_kernels(Isa isa);

}  // namespace npurt::cpu
