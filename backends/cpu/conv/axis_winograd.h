// Convolution of blocked images by Winograd's algorithm along one axis of stride 1, on which the kernel has
// at least three taps. That serves sequences, dilated and large kernels, and kernels such as 1x7 and 3x1x1.
//
// The taps on that axis are cut into chunks, and the products' depth runs over the chunks, the taps on the
// other axes and the channels. As in winograd.h, weights are transformed as they are used, and an output that
// would be less accurate than a direct sum is summed directly.
#pragma once

#include <array>
#include <optional>
#include <span>
#include <vector>

#include "backends/cpu/conv/sequence_bits.h"
#include "backends/cpu/conv/simd/axis_transforms.h"
#include "backends/cpu/conv/winograd.h"
#include "backends/cpu/kernels.h"

namespace npurt::cpu {

class AxisWinograd {
 public:
  struct Tiling {
    size_t axis;    // Among the spatial ones.
    int64_t chunk;  // In taps.
  };

  // Whether a Conv has the window for it.
  static bool may_apply(const Node& node);
  // The quickest tiling, if that should beat the direct form, and a `rival` that takes this share of its
  // time. The sizes are plain.
  static std::optional<Tiling> choose(const Node& node, const Window& window, const JudgedSizes& sizes,
                                      double rival);

  AxisWinograd(Tiling tiling, Window window, const Shape& input, const Shape& output,
               const Epilogue& epilogue, Isa isa, int threads);

  int64_t scratch_bytes() const { return carve(nullptr).bytes; }

  void run(const Winograd::Operands& operands, const RunContext& context) const;

 private:
  // A stretch is as many tiles as interleave their outputs, which together are consecutive pixels. A band is
  // whole stretches, or a piece of one.
  struct Band {
    int64_t item;
    int64_t tiles = 0;
    // Its outputs, as runs of consecutive pixels.
    std::array<Range, kAxisPoints> runs;
    int64_t run_count = 0;
    int64_t pixels = 0;
  };
  struct Scratch {
    AxisTile* tiles;
    uint8_t* faint;
    uint8_t* redo;
    int64_t* places;  // For each of a band's pixels, its offset in a panel's sums.
    int64_t* chosen;  // Some of those.
    float* points;
    float* kernel_points;
    float* sums;
    float* windows;
    float* direct_sums;
    std::byte* epilogue;
    int64_t bytes;
  };

  Scratch carve(std::byte* scratch) const;
  AxisTile tile_at(int64_t pixel) const;
  Band list_band(int64_t index, const Scratch& scratch) const;
  void multiply(const AxisImage& image, const Winograd::Operands& operands, const Band& band, Range panels,
                const Scratch& scratch) const;
  void sum_directly(const AxisImage& image, const float* weights, std::span<const int64_t> places,
                    float* sums, const Scratch& scratch) const;
  void finish_panel(const AxisImage& image, const Winograd::Operands& operands, const Band& band,
                    int64_t panel, float* sums, std::byte* const* buffers, const Scratch& scratch) const;

  int64_t point_stride() const;
  int64_t sum_stride() const;
  int64_t panel_floats() const { return channels_ * taps_ * 16; }

  const Epilogue& epilogue_;
  PanelKernels products_;
  AxisTransforms transforms_;
  WinogradChecks checks_;
  size_t axis_;
  Window window_;
  Shape image_;  // Spatial sizes.
  Shape positions_;
  Shape image_strides_;
  Shape tap_strides_;
  int64_t items_;
  int64_t channels_;
  int64_t filters_;
  int64_t taps_;
  int64_t outputs_;        // Of a tile.
  int64_t slab_pixels_;    // Of the output, from the axis inwards.
  int64_t stretch_tiles_;  // Which is also how far apart a tile's outputs are.
  int64_t slab_stretches_;
  Cut stretches_;  // Of an item.
  Cut pieces_;     // Of a stretch.
  int64_t band_tiles_;
  Cut panels_;
  Cut slices_;       // Of the terms.
  Shape line_taps_;  // The first of each line.
  Shape line_offsets_;
  std::vector<AxisTerm> terms_;
  Shape tile_offsets_;
  Shape depth_offsets_;  // Of a slice.
  Shape window_offsets_;
  Shape window_depths_;
};

}  // namespace npurt::cpu
