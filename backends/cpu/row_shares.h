// Threads share a tall image by its rows, as a product shares its pixels. From layer to layer each then finds
// its input in its own cache, where shares by channels would send half of it from core to core.
#pragma once

#include <algorithm>

#include "backends/cpu/work_sharing.h"

namespace npurt::cpu {

// Of a result. A batch is shared by items, and a product shares a small image by channels.
inline bool shares_rows(int64_t items, int64_t rows, int64_t pixels, int threads) {
  constexpr int64_t kLeastRows = 4;
  constexpr int64_t kLeastPixels = 32;
  return threads > 1 && items == 1 && rows >= kLeastRows * threads && pixels >= kLeastPixels * threads;
}

// Whether each thread may as well read all these weights, and have so many of a product's rows to itself.
inline bool has_light_weights(int64_t depth, int64_t columns, int64_t rows, int threads) {
  constexpr int64_t kMostWeights = 40 << 10;
  constexpr int64_t kLeastRows = 24;
  return depth * columns <= kMostWeights && rows >= kLeastRows * threads;
}

// Bands of at most so many rows, and as many for each thread.
inline Cut bands_for_all(int64_t rows, int64_t most, int threads) {
  return Cut::into(rows, round_up(ceil_div(rows, most), threads));
}

// Calls body(plane, its rows) to cover so many planes.
template <typename Body>
void share_planes(const RunContext& context, int64_t planes, int64_t rows, bool by_rows, Workload work,
                  const Body& body) {
  share_ranges(context, by_rows ? rows : planes * rows, work, [&](Range range, std::byte* /*scratch*/) {
    for (int64_t plane = 0; by_rows && plane < planes; ++plane) body(plane, range);
    for (int64_t plane = range.begin / rows; !by_rows && plane * rows < range.end; ++plane)
      body(plane,
           Range{std::max<int64_t>(range.begin - plane * rows, 0), std::min(range.end - plane * rows, rows)});
  });
}

}  // namespace npurt::cpu
