#include "formats/quantized/hadamard.h"

namespace npurt {

void hadamard_transform(float* x, int64_t rows, int64_t columns) {
  for (int64_t first = 0; first < rows; first += hadamard_block(rows - first)) {
    float* block = x + first * columns;
    const int64_t count = hadamard_block(rows - first) * columns;
    for (int64_t stride = columns; stride < count; stride *= 2) {
      for (float* low = block; low != block + count; low += 2 * stride) {
        for (int64_t i = 0; i < stride; ++i) {
          const float difference = low[i] - low[i + stride];
          low[i] += low[i + stride];
          low[i + stride] = difference;
        }
      }
    }
  }
}

}  // namespace npurt
