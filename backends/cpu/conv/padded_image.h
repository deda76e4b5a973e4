// A window's view of one image plane. With the padding written out, every output pixel reads the same
// offsets, so no kernel has a border case.
#pragma once

#include <vector>

#include "backends/cpu/walk.h"
#include "base/function_ref.h"
#include "graph/ops/nn/window.h"

namespace npurt::cpu {

class PaddedImage {
 public:
  // A pixel is `lanes` floats. Rows are the first spatial axis.
  PaddedImage(Window window, Shape image, Shape positions, int64_t lanes, bool always_copies = false);

  // If not, kernels read the image itself and the sizes below are its own.
  bool needs_copy() const { return needs_copy_; }
  int64_t row_floats() const { return padded_strides_[0]; }
  int64_t rows() const { return padded_[0]; }
  int64_t plane_floats() const { return rows() * row_floats(); }

  // The padded rows that `count` output rows read, and the first of them for an output row.
  int64_t rows_for(int64_t count) const;
  int64_t first_row_for(int64_t position) const { return position * window_.strides[0]; }

  // Appends the loops over all output pixels, or over the kernel's elements.
  void push_positions(Walk& walk) const;
  void push_taps(Walk& walk) const;
  int64_t tap_count() const { return element_count(window_.kernel); }

  void copy_rows(const float* image, int64_t first, int64_t count, float fill, float* padded) const;
  // The same with zeros, for an image that is not stored. `write` gives each run of its floats, by their
  // offset in the plane.
  using WriteRun = FunctionRef<void(int64_t offset, int64_t floats, float* to)>;
  void compute_rows(int64_t first, int64_t count, float* padded, WriteRun write) const;
  void copy_plane(const float* image, float fill, float* padded) const {
    copy_rows(image, 0, rows(), fill, padded);
  }

 private:
  template <typename Write>
  void pad_axis(size_t axis, int64_t offset, int64_t first, int64_t count, float fill, float* padded,
                const Write& write) const;

  Window window_;
  Shape image_;
  Shape positions_;
  Shape padded_;
  Shape image_strides_;
  Shape padded_strides_;
  bool needs_copy_;
};

// For an average pool, one over the number of elements that each position averages.
std::vector<float> average_scales(const Window& window, const Shape& image, const Shape& positions,
                                  bool counts_padding);

}  // namespace npurt::cpu
