// The 2-D transposition at the heart of layout conversion. It suits tiles that are in cache; for
// whole tensors use Conversion, which cuts them into such tiles.
#pragma once

#include <cstdint>

#include "base/isa.h"

namespace npurt {

// target[c * target_stride + r] = source[r * source_stride + c] for r < rows and c < columns. Strides
// count elements. Nothing else is read or written, nothing has to be aligned, and the two must not overlap.
using TransposeFunction = void (*)(int64_t rows, int64_t columns, const void* source, int64_t source_stride,
                                   void* target, int64_t target_stride);

// For elements of 1, 2, 4 or 8 bytes.
TransposeFunction transpose_function(int64_t element_bytes, Isa isa);
// For the default instruction set, which is looked up once, in the first call.
TransposeFunction transpose_function(int64_t element_bytes);

inline void transpose(int64_t element_bytes, int64_t rows, int64_t columns, const void* source,
                      int64_t source_stride, void* target, int64_t target_stride) {
  transpose_function(element_bytes)(rows, columns, source, source_stride, target, target_stride);
}

}  // namespace npurt
