// The register-tiled kernels. All work on panels of 16 columns or channels, and reach their input through
// tables of offsets: one for rows or pixels and one for depth or taps. So a single product serves plain,
// transposed and blocked matrices and every convolution.
#pragma once

#include <array>
#include <cstdint>
#include <limits>

#include "base/isa.h"

namespace npurt::cpu {

// Lane l of row r in panel p is data[r * row_stride + p * panel_stride + l].
template <typename T>
struct Panels {
  T* data = nullptr;
  int64_t row_stride = 0;
  int64_t panel_stride = 0;

  Panels at(int64_t row, int64_t panel) const {
    return {data == nullptr ? data : data + row * row_stride + panel * panel_stride, row_stride,
            panel_stride};
  }
};

// Where results go, and the epilogue that is done in registers: the addends in order, then the bounds.
struct PanelOutput {
  Panels<float> target;
  std::array<Panels<const float>, 2> addends;
  float lowest = -std::numeric_limits<float>::infinity();
  float highest = std::numeric_limits<float>::infinity();
  // Memory that the results will meet, here or in a later epilogue. A product prefetches it as it computes
  // them.
  std::array<Panels<const float>, 2> cold{};

  PanelOutput at(int64_t row, int64_t panel) const {
    return {target.at(row, panel),
            {addends[0].at(row, panel), addends[1].at(row, panel)},
            lowest,
            highest,
            {cold[0].at(row, panel), cold[1].at(row, panel)}};
  }
};

inline constexpr int kDepthRun = 8;

// out[r, p, l] = start + the sum, in the order of k, of a[rows[r] + depths[k]] * b[k, p, l]
struct ProductArgs {
  const float* a;
  const int64_t* rows;
  int64_t row_count;
  const int64_t* depths;
  int64_t depth;
  const float* b;  // Its rows are 16 apart.
  int64_t b_panel_stride;
  int64_t panels;
  Panels<const float> start;  // Zero where there is none.
  PanelOutput out;
  const float* ahead = nullptr;  // What the caller needs next, to be prefetched.
  int64_t ahead_floats = 0;
  // Where it is not 0, each panel is a product of its own, whose b is in the cache already.
  int64_t a_panel_stride = 0;
  // Whether `depths` is made of runs of kDepthRun consecutive offsets, and a shorter rest.
  bool depths_in_runs = false;
  // Whether `rows` are 16 apart.
  bool rows_are_blocked = false;
  // Whether the last 8 columns are padding, which may then be given as zeros. Where each panel is a product
  // of its own, that holds for each.
  bool ends_in_half_panel = false;
};

enum class WindowOp { kWeightedSum, kScaledSum, kMax };

// out[r, l] = op over k of image[pixels[r] + taps[k] + l]
struct WindowArgs {
  WindowOp op;
  const float* image;
  const int64_t* pixels;
  int64_t pixel_count;
  const int64_t* taps;
  int64_t tap_count;
  const float* weights;  // [tap][16] for a weighted sum; one for each pixel for a scaled sum.
  const float* bias;     // May be null.
  PanelOutput out;
};

struct PanelKernels {
  void (*product)(const ProductArgs&);
  void (*window)(const WindowArgs&);
};

PanelKernels panel_kernels(Isa isa);

}  // namespace npurt::cpu
