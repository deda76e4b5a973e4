// Runs a kernel's blocks one after another, and a block's threads in turn, each up to its next barrier.
#pragma once

#include <cuda_runtime_api.h>

#include <array>
#include <cstring>
#include <functional>

#include "backends/cuda/gpu/launch_kernel.h"

namespace npurt::emulator {

inline constexpr int kWarpSize = 32;
inline constexpr size_t kSharedBytes = size_t{227} << 10;

// Of the thread that runs.
struct Position {
  uint3 thread;
  uint3 block;
  dim3 threads;
  dim3 blocks;
};
extern Position g_position;

// Runs it now, or adds it to the graph that the stream records.
cudaError_t queue_kernel(const cuda::LaunchShape& shape, cudaStream_t stream, std::function<void()> kernel);
// One at a time in the process. It aborts where a GPU might hang or race.
void run_kernel(const cuda::LaunchShape& shape, const std::function<void()>& kernel);

void note_begun();
char* shared_memory();
// Returns how many of the block's threads voted true.
int block_barrier(bool vote);

// Waits for the whole warp, and returns what each lane gave. A lane that has ended gives zeros.
using LaneBytes = std::array<char, 32>;
const std::array<LaneBytes, kWarpSize>& exchange(const void* value, size_t bytes);

template <typename Value>
auto from_lanes(const Value& own) {
  static_assert(sizeof(Value) <= sizeof(LaneBytes));
  return [&all = exchange(&own, sizeof own)](unsigned lane) {
    Value value;
    std::memcpy(&value, all[lane].data(), sizeof value);
    return value;
  };
}

inline unsigned own_lane() { return g_position.thread.x % kWarpSize; }

}  // namespace npurt::emulator
