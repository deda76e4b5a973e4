#include "formats/copy/transpose.h"

#include <doctest/doctest.h>

#include <cstring>
#include <random>
#include <vector>

namespace npurt {
namespace {

// The buffers end with their last element, so that a sanitizer sees any access beyond it.
void check_transpose(TransposeFunction function, int bytes, int rows, int columns, int gap) {
  const int source_stride = columns + gap;
  const int target_stride = rows + gap;
  std::minstd_rand random(1);
  std::vector<uint8_t> source((rows * source_stride - gap) * bytes);
  for (uint8_t& byte : source) byte = static_cast<uint8_t>(random() >> 8);
  std::vector<uint8_t> target((columns * target_stride - gap) * bytes, 0xa5);
  std::vector<uint8_t> expected = target;
  for (int r = 0; r < rows; ++r) {
    for (int c = 0; c < columns; ++c) {
      std::memcpy(&expected[(c * target_stride + r) * bytes], &source[(r * source_stride + c) * bytes],
                  bytes);
    }
  }
  function(rows, columns, source.data(), source_stride, target.data(), target_stride);
  INFO(rows, " x ", columns, " of ", bytes, " bytes, with gaps of ", gap);
  REQUIRE((target == expected));
}

}  // namespace

TEST_CASE("every instruction set transposes every element size, and writes nothing else") {
  for (const Isa isa : supported_isas()) {
    INFO(isa_name(isa));
    for (const int bytes : {1, 2, 4, 8}) {
      for (const int rows : {1, 2, 3, 5, 8, 16, 17, 35}) {
        for (const int columns : {1, 2, 3, 5, 8, 16, 17, 35}) {
          for (const int gap : {0, 3})
            check_transpose(transpose_function(bytes, isa), bytes, rows, columns, gap);
        }
      }
    }
  }
}

}  // namespace npurt
