// Places blocks with known lifetimes in one arena.
#pragma once

#include <cstdint>
#include <span>

namespace npurt {

struct MemoryBlock {
  int64_t bytes = 0;
  int first = 0;  // The launches between which it is in use, both included.
  int last = 0;
  int64_t offset = 0;
};

// Sets the offsets, each on a cache line: largest first, into the tightest gap that its lifetime
// allows, or in the order of time where thousands are alive at once. Returns the arena's size.
int64_t place_blocks(std::span<MemoryBlock> blocks);

}  // namespace npurt
