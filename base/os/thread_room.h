// Finds out whether more threads can be started. oneTBB ends the process where it cannot start a worker, and
// does not recover from every failed allocation of its own, so the pool asks first.
#pragma once

#include <cstddef>

namespace npurt {

// How many of `wanted` threads could exist at once just now, each with such a stack and some heap to spare.
int room_for_threads(int wanted, size_t stack_bytes);

}  // namespace npurt
