// Rotary, and appending to a cache, as moves of rows. A decoder's queries, keys and values each take one, and
// all three share a launch.
#pragma once

#include "backends/cuda/gpu/problem.h"

namespace npurt::cuda {

struct RowMove {
  static constexpr int kAxes = 5;

  struct View {
    char* data = nullptr;
    Long strides[kAxes] = {};
    simt::Type type = simt::Type::kWord;
  };

  Long sizes[kAxes] = {};
  View source, target;
  // Without these it only converts. Pairs lie `apart` in the source, and `target_apart` in the others.
  View cos, sin;
  int apart = 1;
  int target_apart = 1;
  int run = 1;  // The pairs of a thread: 8 where both of those are 1 or a multiple of 8, or else 1.
  // For a cache [entries, batch, ...]: an item's entries start at the capacity less its padding.
  const Long* padding = nullptr;
  Long capacity = 0;
};

// None writes what another reads or writes.
struct RowMoves {
  static constexpr int kMost = 3;

  RowMove moves[kMost];
  int count = 0;
};

cudaError_t move_rows(const RowMoves& all, cudaStream_t stream);

// Whether the two may share a launch.
bool are_independent(const RowMove& a, const RowMove& b);

}  // namespace npurt::cuda
