#include "backends/cpu/conv/padded_image.h"

#include <algorithm>
#include <cstring>

#include "base/checked.h"

namespace npurt::cpu {
namespace {

int64_t span_of(const Window& window, size_t axis, int64_t positions) {
  return checked_add(checked_mul(positions - 1, window.strides[axis]),
                     checked_mul(window.kernel[axis] - 1, window.dilations[axis]) + 1);
}

Shape pixel_strides(Shape sizes, int64_t lanes) {
  sizes.push_back(lanes);
  byte_size(DType::kF32, element_count(sizes));  // Throws if offsets could overflow.
  Shape strides = dense_strides(sizes);
  strides.pop_back();
  return strides;
}

void fill_floats(float* first, int64_t count, float value) {
  if (count == 0) return;
  if (value == 0) {
    std::memset(first, 0, count * sizeof(float));
  } else {
    std::fill_n(first, count, value);
  }
}

}  // namespace

PaddedImage::PaddedImage(Window window, Shape image, Shape positions, int64_t lanes, bool always_copies)
    : window_(std::move(window)),
      image_(std::move(image)),
      positions_(std::move(positions)),
      needs_copy_(always_copies) {
  for (size_t axis = 0; axis < image_.size(); ++axis) {
    padded_.push_back(span_of(window_, axis, positions_[axis]));
    needs_copy_ |= window_.pads_begin[axis] != 0 || padded_[axis] > image_[axis];
  }
  if (!needs_copy_) padded_ = image_;
  image_strides_ = pixel_strides(image_, lanes);
  padded_strides_ = pixel_strides(padded_, lanes);
  // These steps lie within the plane only where the axis has a second position, or a second tap.
  for (size_t axis = 0; axis < image_.size(); ++axis)
    checked_mul(std::max(window_.strides[axis], window_.dilations[axis]), padded_strides_[axis]);
}

int64_t PaddedImage::rows_for(int64_t count) const { return span_of(window_, 0, count); }

void PaddedImage::push_positions(Walk& walk) const {
  for (size_t axis = 0; axis < image_.size(); ++axis)
    walk.push(positions_[axis], window_.strides[axis] * padded_strides_[axis]);
}

void PaddedImage::push_taps(Walk& walk) const {
  for (size_t axis = 0; axis < image_.size(); ++axis)
    walk.push(window_.kernel[axis], window_.dilations[axis] * padded_strides_[axis]);
}

void PaddedImage::copy_rows(const float* image, int64_t first, int64_t count, float fill,
                            float* padded) const {
  pad_axis(0, 0, first, count, fill, padded, [image](int64_t offset, int64_t floats, float* to) {
    std::memcpy(to, image + offset, floats * sizeof(float));
  });
}

void PaddedImage::compute_rows(int64_t first, int64_t count, float* padded, WriteRun write) const {
  pad_axis(0, 0, first, count, 0, padded, write);
}

template <typename Write>
void PaddedImage::pad_axis(size_t axis, int64_t offset, int64_t first, int64_t count, float fill,
                           float* padded, const Write& write) const {
  const int64_t shift = first - window_.pads_begin[axis];
  const int64_t begin = std::clamp<int64_t>(-shift, 0, count);
  const int64_t end = std::clamp(image_[axis] - shift, begin, count);
  const int64_t stride = padded_strides_[axis];
  fill_floats(padded, begin * stride, fill);
  if (axis + 1 < image_.size()) {
    for (int64_t i = begin; i < end; ++i)
      pad_axis(axis + 1, offset + (i + shift) * image_strides_[axis], 0, padded_[axis + 1], fill,
               padded + i * stride, write);
  } else if (end > begin) {
    write(offset + (begin + shift) * stride, (end - begin) * stride, padded + begin * stride);
  }
  fill_floats(padded + end * stride, (count - end) * stride, fill);
}

std::vector<float> average_scales(const Window& window, const Shape& image, const Shape& positions,
                                  bool counts_padding) {
  std::vector<float> counts{1};
  for (size_t axis = 0; axis < image.size(); ++axis) {
    const int64_t begin = counts_padding ? 0 : window.pads_begin[axis];
    const int64_t end = window.pads_begin[axis] + image[axis] + (counts_padding ? window.pads_end[axis] : 0);
    std::vector<float> more;
    for (const float outer : counts) {
      for (int64_t position = 0; position < positions[axis]; ++position) {
        const auto taps_before = [&](int64_t edge) {
          return std::min(
              window.kernel[axis],
              ceil_div(std::max<int64_t>(edge - position * window.strides[axis], 0), window.dilations[axis]));
        };
        more.push_back(outer * static_cast<float>(taps_before(end) - taps_before(begin)));
      }
    }
    counts = std::move(more);
  }
  for (float& count : counts) count = 1 / std::max(count, 1.0F);
  return counts;
}

}  // namespace npurt::cpu
