// Makes the process's allocations fail on demand, on every thread and in every library: malloc and its kin,
// and so operator new, with mmap and pthread_create. Under a sanitizer, which owns malloc, only operator new.
#pragma once

#include <cstdint>

namespace npurt {

// The allocation after the next `allowed` fails, and with `lasting` so do all later ones.
void fail_allocation(int64_t allowed, bool lasting);
// Returns whether any has failed since the last call.
bool stop_failing();

// Heap blocks, and mapped pages.
int64_t live_allocations();

}  // namespace npurt
