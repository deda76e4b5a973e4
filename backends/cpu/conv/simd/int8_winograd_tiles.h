// Winograd's F(4x4, 3x3) in integers, which gives exactly the direct sums.
//
// The filter's transform drops its fractions, so it fits 16 bits, as the image's does. The result's transform
// makes up for that with whole factors, and so gives 576 times each sum, modulo 2^32. Multiplying by the
// inverse of 9 leaves 64 times the sum, which is right as long as the sum fits 26 bits.
#pragma once

#include <cstdint>

#include "base/isa.h"

namespace npurt::cpu::int8_winograd {

inline constexpr int64_t kTileSide = 4;
inline constexpr int64_t kWindowSide = 6;
inline constexpr int64_t kPositions = kWindowSide * kWindowSide;
// The tiles that are multiplied together.
inline constexpr int64_t kGroupTiles = 6;
// In one product.
inline constexpr int64_t kMostChannels = 112;
static_assert(kMostChannels * 9 * 255 * 128 < 1 << 25);

// Transformed filters are [position][pair of channels][16 filters][2]. One more pair to each position spreads
// them over the cache's sets.
inline constexpr int64_t kFilterStride = (kMostChannels / 2 + 1) * 32;

// One tile's window in some blocks of channels.
struct WindowArgs {
  const uint8_t* pixels;  // The first.
  int64_t row_stride;
  int64_t block_stride;
  int64_t blocks;
  // The part that lies within the image. `pixels` begins there, and the rest is the zero point.
  int64_t top;
  int64_t bottom;
  int64_t left;
  int64_t right;
  bool is_signed;
  int32_t zero_point;
  int16_t* transformed;  // The tile's place in [position][kGroupTiles][blocks][16].
};

// products[tile][position][16], for one group and one panel.
struct GroupArgs {
  const int16_t* windows;
  int64_t tiles;
  int64_t blocks;
  const int16_t* filters;
  int64_t quads;  // Of channels.
  int32_t* products;
  const int8_t* ahead;  // Unless it is null, so many quads of filters are prefetched from here.
};

// The top left of one tile's results, in pixels of 16 sums.
struct ResultArgs {
  const int32_t* products;
  int64_t rows;
  int64_t columns;
  const int32_t* starts;  // If it is null, the results are added to the sums.
  int32_t* sums;
  int64_t row_stride;
};

struct Kernels {
  // From a panel's steps, [quad][tap][16 filters][4].
  void (*transform_filters)(const int8_t* steps, int64_t quads, int16_t* transformed);
  void (*transform_window)(const WindowArgs&);
  void (*multiply)(const GroupArgs&);
  void (*transform_results)(const ResultArgs&);
};

Kernels kernels(Isa isa);

}  // namespace npurt::cpu::int8_winograd
