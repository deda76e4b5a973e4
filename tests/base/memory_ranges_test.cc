#include "base/memory_ranges.h"

#include <doctest/doctest.h>

#include <array>
#include <random>

#include "base/overlap.h"

namespace npurt {
namespace {

TEST_CASE("many ranges answer as comparing with each of them does") {
  using Block = std::span<const std::byte>;
  const std::array<std::byte, 64> memory{};
  std::mt19937 random(0);
  const auto draw = [&] { return Block(memory).subspan(random() % 48, random() % 16); };
  MemoryRanges ranges;
  for (int trial = 0; trial < 2000; ++trial) {
    std::vector<Block> blocks(random() % 5);
    std::ranges::generate(blocks, draw);
    ranges.assign(blocks, [](Block block) { return block; });
    const Block asked = draw();
    REQUIRE(ranges.overlaps(asked) ==
            std::ranges::any_of(blocks, [&](Block block) { return overlap(block, asked); }));
  }
}

}  // namespace
}  // namespace npurt
