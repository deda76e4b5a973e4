// What makes the random ops that have no seed of their own differ from run to run.
#pragma once

#include <cstdint>

namespace npurt {

// A session makes its own the Current one during a run.
struct RunSeed {
  uint64_t seed = 0;
  uint64_t run = 0;  // How many have succeeded before this one.
  // Whether the seed was drawn and not chosen. Processes that inherit it through fork() then differ too.
  bool is_drawn = false;
};

}  // namespace npurt
