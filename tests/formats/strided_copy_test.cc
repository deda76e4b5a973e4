#include "formats/copy/strided_copy.h"

#include <doctest/doctest.h>

#include <cstring>
#include <random>

namespace npurt {

// Conversion streams only large tensors, so the edges of lines and tiles are tried here on small ones.
TEST_CASE("tiled and streamed copies equal plain loops, at any alignment and run length") {
  std::mt19937_64 random(1);
  const auto pick = [&](const Shape& choices) { return choices[random() % choices.size()]; };
  std::vector<std::byte> source(1 << 20);
  for (std::byte& byte : source) byte = static_cast<std::byte>(random());
  for (int round = 0; round < 600; ++round) {
    const int64_t bytes = pick({1, 2, 4, 8});
    const int64_t run = pick({1, 1, 1, 2, 3, 16, 25, 32, 70, 2500});
    const int64_t columns = pick({1, 3, 16, 33, 64, 257, 1030});
    const int64_t rows = pick({1, 3, 16, 70, 300});
    if (bytes * run * columns * rows > 300'000) continue;
    const int64_t source_stride = (rows + pick({0, 1})) * run;
    const int64_t target_stride = columns * run + pick({0, 0, 5});
    const LoopNest nest{pick({0, 1}),
                        pick({0, 1, 7, 48}),
                        {{rows, run, target_stride}, {columns, source_stride, run}, {run, 1, 1}}};

    const std::vector<std::byte> dirt((nest.target_offset + rows * target_stride + 64) * bytes,
                                      std::byte{0xa5});
    std::vector<std::byte> expected = dirt;
    for (int64_t r = 0; r < rows; ++r) {
      for (int64_t c = 0; c < columns; ++c) {
        std::memcpy(&expected[(nest.target_offset + r * target_stride + c * run) * bytes],
                    &source.at((nest.source_offset + c * source_stride + r * run) * bytes), run * bytes);
      }
    }
    for (const auto mode : {StridedCopy::Mode::kCopy, StridedCopy::Mode::kStream}) {
      INFO(rows, " x ", columns, " runs of ", run, " x ", bytes, " bytes");
      std::vector<std::byte> target = dirt;
      StridedCopy(nest, bytes, mode).run(source.data(), target.data(), nullptr);
      REQUIRE((target == expected));
    }
  }
}

}  // namespace npurt
