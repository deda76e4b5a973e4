// Where each Ascend format puts an element, as closed formulas that share nothing with the library.
#pragma once

#include "formats/storage_desc.h"

namespace npurt {

struct Located {
  int64_t offset;
  int64_t memory_size;
};

inline int64_t blocks(int64_t size, int64_t block) { return (size + block - 1) / block; }

inline Located locate_row_major(const Shape& sizes, const Shape& index) {
  Located at{0, 1};
  for (size_t axis = 0; axis < sizes.size(); ++axis) {
    at = {at.offset * sizes[axis] + index[axis], at.memory_size * sizes[axis]};
  }
  return at;
}

inline Located locate_nz(Shape sizes, Shape index, int64_t c0) {
  while (sizes.size() < 2) {
    sizes.push_back(1);
    index.push_back(0);
  }
  const size_t rank = sizes.size();
  const Located batch = locate_row_major({sizes.begin(), sizes.end() - 2}, index);
  const int64_t m = index[rank - 2];
  const int64_t k = index[rank - 1];
  return locate_row_major(
      {batch.memory_size, blocks(sizes[rank - 1], c0), blocks(sizes[rank - 2], 16), 16, c0},
      {batch.offset, k / c0, m / 16, m % 16, k % c0});
}

// As N, C, D, H, W: an image is a volume of depth 1.
inline Shape as_volume(Shape values, int64_t filler) {
  if (values.size() == 5) return values;
  if (values.size() < 4) values.insert(values.begin(), filler);
  values.resize(4, filler);
  values.insert(values.begin() + 2, filler);
  return values;
}

inline Located locate(Format format, int64_t c0, const Shape& sizes, const Shape& index) {
  if (format == Format::kND || format == Format::kNCHW || format == Format::kNCDHW) {
    return locate_row_major(sizes, index);
  }
  if (format == Format::kFractalNZ || format >= Format::kFractalNZC0_16) return locate_nz(sizes, index, c0);
  const Shape s = as_volume(sizes, 1);
  const Shape i = as_volume(index, 0);
  if (format == Format::kNHWC || format == Format::kNDHWC) {
    return locate_row_major({s[0], s[2], s[3], s[4], s[1]}, {i[0], i[2], i[3], i[4], i[1]});
  }
  const int64_t c1 = blocks(s[1], c0);
  if (format == Format::kNC1HWC0 || format == Format::kNDC1HWC0) {
    return locate_row_major({s[0], s[2], c1, s[3], s[4], c0}, {i[0], i[2], i[1] / c0, i[3], i[4], i[1] % c0});
  }
  return locate_row_major(
      {s[2] * c1 * s[3] * s[4], blocks(s[0], 16), 16, c0},
      {((i[2] * c1 + i[1] / c0) * s[3] + i[3]) * s[4] + i[4], i[0] / 16, i[0] % 16, i[1] % c0});
}

}  // namespace npurt
