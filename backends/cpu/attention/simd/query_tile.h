// Takes a tile of queries past a block of keys, in a softmax that never sees a whole row. The queries lie
// side by side in the vectors, so maxima and sums cross no lanes, and keys and values need no packing.
#pragma once

#include <cstdint>

#include "base/isa.h"

namespace npurt::cpu {

// No tile is wider, and each width divides it.
inline constexpr int64_t kWidestQueryTile = 48;
// The products write whole register tiles, whose rows divide this.
inline constexpr int64_t kQueryTileRows = 24;

// Keys or values: a dense row for each key.
struct RowsByKey {
  const float* data;
  int64_t stride;
  int64_t width;
  const float* scales;  // One for each key; may be null.
};

// Its own arrays have the tile's width as their last axis, and are aligned for vectors.
struct QueryTile {
  const float* queries;  // [keys.width], scaled.
  int64_t count;

  RowsByKey keys;
  RowsByKey values;
  int64_t key_count;
  int64_t visible;  // Query r sees the first visible + r keys.

  // Added to the scores; may be null. It is [key_count], or else one number for each key, so far apart.
  const float* mask;
  bool mask_is_per_query;
  int64_t mask_stride;
  bool mask_selects;  // A score is then -inf wherever the mask is.

  float* weights;  // Scratch: [key_count], rounded up to kQueryTileRows.

  // Over the blocks so far, and relative to the maxima.
  bool is_first;
  float* maxima;
  float* sums;
  float* results;  // [values.width], rounded up likewise.
};

struct QueryTileKernels {
  int64_t width;
  // Multiplies each of an array's first `count` lanes by its factor.
  void (*scale)(float* array, int64_t rows, int64_t count, const float* factors);
  void (*add_keys)(const QueryTile&);
};

QueryTileKernels query_tile_kernels(Isa isa);

}  // namespace npurt::cpu
