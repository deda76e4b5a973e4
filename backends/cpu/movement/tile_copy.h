// Copies a two-dimensional tile between any strides.
#pragma once

#include <cstddef>
#include <cstdint>

namespace npurt::cpu {

// Strides count elements.
template <typename Byte>
struct Strided {
  Byte* data;
  int64_t outer;
  int64_t inner;
};

// For elements of 1, 2, 4 or 8 bytes.
void copy_tile(int64_t element_bytes, int64_t outer, int64_t inner, Strided<const std::byte> from,
               Strided<std::byte> to);

// Lays a [depth, columns] matrix of floats out as panels [columns / 16][depth][16], the last one padded with
// zeros.
void pack_panels(const float* matrix, int64_t depth, int64_t depth_stride, int64_t columns,
                 int64_t column_stride, float* panels);

}  // namespace npurt::cpu
