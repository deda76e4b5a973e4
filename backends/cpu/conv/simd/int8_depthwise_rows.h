// The exact sums of a depthwise convolution of bytes, for one block of 16 channels.
//
// A depthwise filter has no sum over channels, so its dot products run over taps. Each row of the image is
// widened once into entries, which hold two neighbouring taps of each channel in 16 bits each. Filters are
// paired alike. The rows that a window spans wait in a ring, which stays in the first-level cache.
#pragma once

#include <cstdint>

#include "backends/cpu/work_sharing.h"
#include "base/isa.h"

namespace npurt::cpu {

// One axis of the image under the window.
struct WindowAxis {
  int64_t span() const { return (taps - 1) * dilation + 1; }

  int64_t length = 1;
  int64_t taps = 1;
  int64_t stride = 1;
  int64_t dilation = 1;
  int64_t pad = 0;  // Before the image.
};

// Neighbouring results read neighbouring entries. A widened row is one run of entries for all pairs of taps
// where they can share it, and otherwise a run for each.
struct PairedWindow {
  WindowAxis down;
  WindowAxis across;
  int64_t pairs;         // In a row of the filter.
  int64_t runs;          // 1 or `pairs`.
  int64_t pair_entries;  // From the entry that one pair reads to the next one's.
  int64_t row_entries;
  // In words from the start of the ring, where a row of padding lies.
  const int64_t* row_places;  // Of each row of the image.
  const int64_t* tap_places;  // [rows of the result][down.taps][pairs]: what the first column reads.
};

struct Int8DepthwiseFilter {
  const int8_t* weights;       // [taps][16][4], of which each first byte counts.
  const int32_t* zero_points;  // [16]
  const int32_t* bias;         // [16]
};

struct Int8DepthwiseArgs {
  const PairedWindow& window;
  const uint8_t* image;
  bool is_signed;
  int32_t zero_point;
  Range columns;  // Of the result.
  // Scratch. An entry is 16 words, and the filter has one for the start of the sums and one for each pair.
  int32_t* filter;
  int32_t* ring;
};

struct Int8DepthwiseKernels {
  // Writes the filter and the row of padding.
  void (*begin)(const Int8DepthwiseArgs&, const Int8DepthwiseFilter&);
  // Brings these rows of the image into the ring.
  void (*widen_rows)(const Int8DepthwiseArgs&, Range rows);
  // Writes sums[rows][columns][16], for rows of the result whose windows are in the ring.
  void (*sum_rows)(const Int8DepthwiseArgs&, Range rows, int32_t* sums);
  // The 16 sums of a whole plane, as under a filter of ones. Signed bytes gain 128.
  void (*sum_plane)(const uint8_t* image, bool is_signed, int64_t pixels, int64_t* sums);
};

Int8DepthwiseKernels int8_depthwise_kernels(Isa isa);

}  // namespace npurt::cpu
