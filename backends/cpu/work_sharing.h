// How a kernel shares its work among threads: what is worth a task, and how a loop is cut into tasks.
//
// The threads may decide which results are computed together, but never the order of a sum.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>

#include "backends/backend.h"
#include "base/checked.h"
#include "base/function_ref.h"

namespace npurt::cpu {

// A length in nearly equal blocks, which begin at multiples of a unit.
struct Cut {
  // As few blocks as bring their mean length down to `most`.
  static Cut at_most(int64_t length, int64_t most, int64_t unit = 1) {
    return {length, unit, ceil_div(length, unit), ceil_div(length, most)};
  }
  // So many blocks, unless some would be empty. There is always one.
  static Cut into(int64_t length, int64_t blocks) {
    return {length, 1, length, std::max<int64_t>(std::min(blocks, length), 1)};
  }

  int64_t first(int64_t block) const { return std::min(length, units * block / blocks * unit); }
  int64_t size(int64_t block) const { return first(block + 1) - first(block); }
  int64_t longest() const { return std::min(length, ceil_div(units, blocks) * unit); }

  int64_t length;
  int64_t unit;
  int64_t units;
  int64_t blocks;
};

// The least that is worth handing to another thread, which is a few microseconds of each kind of work.
inline constexpr int64_t kTiledTaskFlops = int64_t{1} << 18;     // In full register tiles of float32.
inline constexpr int64_t kStreamedTaskFlops = int64_t{1} << 17;  // With a load for nearly each operation.
inline constexpr int64_t kMappedTaskElements = int64_t{1} << 13;
inline constexpr int64_t kColdTaskBytes = int64_t{1} << 14;

// The size of a loop, as the number of tasks that it is worth.
struct Workload {
  static Workload tiled(int64_t flops) { return {flops / kTiledTaskFlops}; }
  static Workload streamed(int64_t flops) { return {flops / kStreamedTaskFlops}; }
  // Each is copied, converted or put through a function.
  static Workload mapped(int64_t elements) { return {elements / kMappedTaskElements}; }
  // They come from memory, where a second core doubles the requests in flight.
  static Workload cold(int64_t bytes) { return {bytes / kColdTaskBytes}; }

  bool is_serial() const { return tasks < 2; }

  int64_t tasks;
};

// How many tasks even out so many threads. A kernel that is free to choose its blocks aims for this.
inline int64_t balancing_tasks(int threads) { return threads == 1 ? 1 : int64_t{4} * threads; }

// Calls body(unit, scratch) for each unit in [0, units), which together are `work`. Consecutive units make up
// a task, and each thread gets as many tasks.
void share(const RunContext& context, int64_t units, Workload work,
           FunctionRef<void(int64_t, std::byte*)> body);

}  // namespace npurt::cpu
