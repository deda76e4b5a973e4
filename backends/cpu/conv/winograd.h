// 3x3 convolution of stride 1 or 2 on blocked images, or on each frame of a video, by Winograd's F(4x4, 3x3).
//
// The weights are transformed as they are used, a slice at a time into the first-level cache. Stored, they
// would be four times the size, and reading them would cost as much as this does.
//
// An output that the algorithm would not give as accurately as a direct sum does is summed directly;
// simd/winograd_checks.h finds those.
#pragma once

#include <optional>
#include <span>

#include "backends/backend.h"
#include "backends/cpu/conv/filter_analysis.h"
#include "backends/cpu/conv/simd/winograd_transforms.h"
#include "backends/cpu/vm/epilogue.h"
#include "backends/cpu/work_sharing.h"
#include "graph/ops/nn/window.h"

namespace npurt::cpu {

class Winograd {
 public:
  struct Operands {
    const BoundInput& image;
    const float* weights;
    const float* bias;
    const FilterAnalysis& filters;
  };

  // Whether a Conv has the window for it.
  static bool may_apply(const Node& node);

  // Whether it should then beat the direct form. The sizes are plain. The batch does not count, so that an
  // item has the same bits in any.
  static bool pays(const Window& window, const Shape& input, const Shape& output);

  Winograd(const Window& window, const Shape& input, const Shape& output, const Epilogue& epilogue, Isa isa,
           int threads);

  int64_t scratch_bytes() const;
  int64_t workspace_bytes() const;

  void run(const Operands& operands, const RunContext& context) const;

 private:
  // Whole rows of tiles, counted through all images.
  struct Rows {
    int64_t first;
    int64_t count;
  };

  // In the output.
  struct Pixel {
    int64_t row;  // Of tiles, counted through all images.
    int64_t y;    // Within that row.
    int64_t x;
  };
  struct Scratch {
    float* points;  // Where a band is a task. Otherwise these two lie in the workspace.
    uint16_t* faint;
    float* sums;
    float* kernel_points;
    Pixel* pixels;
    float* direct_sums;
    float* windows;
    std::byte* epilogue;
    int64_t bytes;
  };

  Scratch carve(std::byte* scratch) const;
  Rows band(int64_t index) const;
  // Of the image that a row of tiles lies in.
  const float* plane_of(const BoundInput& image, std::byte* const* buffers, int64_t row, int64_t block) const;
  void transform_band(const BoundInput& image, std::byte* const* buffers, Rows rows, int64_t block,
                      float* points) const;
  void multiply(const float* points, const float* weights, int64_t tiles, bool is_half_panel,
                float* kernel_points, float* sums) const;
  void prepare(const Operands& operands, std::byte* const* buffers, Rows rows, int64_t part, float* points,
               uint16_t* faint) const;
  void check_row(const Operands& operands, std::byte* const* buffers, int64_t row, uint16_t* faint) const;
  void run_panel(const Operands& operands, std::byte* const* buffers, Rows rows, int64_t panel,
                 const float* points, const uint16_t* faint, const Scratch& scratch) const;
  std::span<const Pixel> list_pixels(Rows rows, const uint16_t* chosen, Pixel* pixels) const;
  void sum_directly(const BoundInput& image, std::byte* const* buffers, const float* weights,
                    std::span<const Pixel> pixels, const Scratch& scratch) const;

  int64_t point_stride() const;
  int64_t band_floats() const;
  int64_t sum_stride() const;

  const Epilogue& epilogue_;
  PanelKernels products_;
  WinogradTransforms transforms_;
  WinogradChecks checks_;
  Shape input_;  // With an item for each frame.
  Shape output_;
  int64_t frames_;
  int64_t stride_;
  int64_t side_;  // Of a tile of the input.
  int64_t pad_top_;
  int64_t pad_left_;
  int64_t blocks_;  // Of input channels.
  int64_t panels_;
  int64_t tiles_down_;
  int64_t tiles_across_;
  Cut bands_;  // Of the rows of tiles.
  int64_t band_tiles_;
  bool bands_are_tasks_;  // Or else their blocks are, and then their panels.
  int64_t bands_at_once_;
  int64_t slice_blocks_;
  Shape tile_offsets_;
  Shape channel_offsets_;  // Of a slice.
};

}  // namespace npurt::cpu
