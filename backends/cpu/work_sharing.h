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

struct Range {
  int64_t size() const { return end - begin; }

  int64_t begin;
  int64_t end;
};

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
  Range range(int64_t block) const { return {first(block), first(block + 1)}; }
  int64_t longest() const { return std::min(length, ceil_div(units, blocks) * unit); }

  int64_t length;
  int64_t unit;
  int64_t units;
  int64_t blocks;
};

// How many tasks even out so many threads. A kernel that is free to choose its blocks aims for this.
inline int64_t balancing_tasks(int threads) { return threads == 1 ? 1 : int64_t{4} * threads; }

// The least that is worth handing to another thread, which is a few microseconds of each kind of work.
inline constexpr int64_t kTiledTaskFlops = int64_t{1} << 18;     // In full register tiles of float32.
inline constexpr int64_t kStreamedTaskFlops = int64_t{1} << 17;  // With a load for nearly each operation.
inline constexpr int64_t kMappedTaskElements = int64_t{1} << 13;
inline constexpr int64_t kScannedTaskElements = int64_t{1} << 14;
inline constexpr int64_t kCopiedTaskBytes = int64_t{1} << 17;
inline constexpr int64_t kColdTaskBytes = int64_t{1} << 14;

// The size of a loop, as the number of tasks that it is worth.
struct Workload {
  static Workload tiled(int64_t flops) { return {flops / kTiledTaskFlops}; }
  static Workload streamed(int64_t flops) { return {flops / kStreamedTaskFlops}; }
  // Each is copied, converted or put through a function.
  static Workload mapped(int64_t elements) { return {elements / kMappedTaskElements}; }
  // Each is only compared, added or picked.
  static Workload scanned(int64_t elements) { return {elements / kScannedTaskElements}; }
  // They are written in long runs, with little else to do.
  static Workload copied(int64_t bytes) { return {bytes / kCopiedTaskBytes}; }
  // They come from memory, where a second core doubles the requests in flight.
  static Workload cold(int64_t bytes) { return {bytes / kColdTaskBytes}; }

  Workload at_most(int64_t most) const { return {std::min(tasks, most)}; }
  // For a loop that is faster in long ranges: no more tasks than even out the threads.
  Workload coarse(int threads) const { return at_most(balancing_tasks(threads)); }
  // For one that starts cheaply but streams through memory, which stalls at the end of each task.
  Workload fine(int threads) const { return at_most(int64_t{16} * threads); }

  bool is_serial() const { return tasks < 2; }
  // The tasks of a loop over `units`. Each thread that gets any gets as many.
  Cut cut(int64_t units, int threads) const {
    return Cut::into(units, tasks <= threads ? tasks : round_up(tasks, threads));
  }

  int64_t tasks;
};

// Calls body(range, scratch) for each task of a loop over [0, units), which together are `work`.
void share_ranges(const RunContext& context, int64_t units, Workload work,
                  FunctionRef<void(Range, std::byte*)> body);

// The same, with a call of body(unit, scratch) for each unit of a task.
void share(const RunContext& context, int64_t units, Workload work,
           FunctionRef<void(int64_t, std::byte*)> body);

}  // namespace npurt::cpu
