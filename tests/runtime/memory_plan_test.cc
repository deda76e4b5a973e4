#include "runtime/execute/memory_plan.h"

#include <doctest/doctest.h>

#include <random>
#include <vector>

#include "base/aligned_buffer.h"

namespace npurt {
namespace {

bool collide(const MemoryBlock& a, const MemoryBlock& b) {
  return std::max(a.first, b.first) <= std::min(a.last, b.last) &&
         std::max(a.offset, b.offset) < std::min(a.offset + a.bytes, b.offset + b.bytes);
}

TEST_CASE("blocks that live at the same time never share memory") {
  for (unsigned seed = 0; seed < 200; ++seed) {
    CAPTURE(seed);
    std::mt19937 random(seed);
    const auto below = [&](int limit) { return static_cast<int>(random() % limit); };
    std::vector<MemoryBlock> blocks(seed < 2 ? 3000 : below(100));  // Crowds are placed by another method.
    const int launches = seed < 2 ? 12 : 1 + below(200);
    for (MemoryBlock& block : blocks) {
      block.bytes = below(1 << below(20));
      block.first = below(launches);
      block.last = block.first + below(1 << below(8));
    }
    const int64_t size = place_blocks(blocks);
    int faults = 0;
    for (size_t i = 0; i < blocks.size(); ++i) {
      const MemoryBlock& block = blocks[i];
      if (block.offset < 0 || block.offset % kAlignment != 0 || block.offset + block.bytes > size) ++faults;
      for (size_t j = 0; j < i; ++j) faults += collide(block, blocks[j]) ? 1 : 0;
    }
    CHECK(faults == 0);
  }
}

TEST_CASE("a chain of equal blocks takes the room of two") {
  std::vector<MemoryBlock> blocks;
  for (int launch = 0; launch < 100; ++launch) blocks.push_back({1024, launch, launch + 1});
  CHECK(place_blocks(blocks) == 2048);
}

TEST_CASE("a crowd of blocks leaves its room to later ones") {
  std::vector<MemoryBlock> blocks;
  for (int launch = 0; launch < 5000; ++launch) blocks.push_back({64, launch, 5000 + launch * 7 % 11});
  blocks.push_back({int64_t{64} * 5000, 6000, 6000});
  CHECK(place_blocks(blocks) == 64 * 5000);
}

TEST_CASE("small blocks fill the room that a large one has left") {
  std::vector<MemoryBlock> blocks{{1024, 1, 2}, {4096, 0, 0}, {512, 0, 2}, {3072, 1, 1}};
  CHECK(place_blocks(blocks) == 4096 + 512);
}

}  // namespace
}  // namespace npurt
