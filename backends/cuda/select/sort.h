// Sorts the largest keys of each line, for TopK, NMS and the scatters.
#pragma once

#include "backends/cuda/gpu/elements.h"

namespace npurt::cuda {

// An order of 32 bits above a position, which is inverted so that the first of equals is the largest. A key
// of 0 stands for no element.
using Key = Bits;

NPURT_SIMT Key make_key(Bits order, int position) { return order << 32 | ~static_cast<unsigned>(position); }
NPURT_SIMT int position_of(Key key) { return static_cast<int>(~static_cast<unsigned>(key)); }

struct SortProblem {
  Long lines = 1;
  int length = 0;
  int k = 0;
  char* scratch = nullptr;

  // Either from keys [lines, length] to the sorted ones [lines, k], with the ints [lines] that count them,
  char* keys = nullptr;
  char* sorted = nullptr;
  char* counts = nullptr;

  // or from elements [lines / inner, length, inner] to TopK's results.
  Element element;
  Long inner = 1;
  bool takes_largest = true;
  char* elements = nullptr;
  char* values = nullptr;
  char* indices = nullptr;

  // Elements of 64 bits take two sorts. The first has no `values`, and gives all their low halves as `sorted`
  // keys. The second takes those as this, and orders by the high halves.
  char* by_low_halves = nullptr;
};

Long sort_scratch_bytes(const SortProblem& problem);
cudaError_t sort_largest(const SortProblem& problem, cudaStream_t stream);

}  // namespace npurt::cuda
