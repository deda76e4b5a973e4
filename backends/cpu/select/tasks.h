// How the kernels in this folder share their work among threads.
#pragma once

#include <algorithm>
#include <cstring>

#include "backends/backend.h"

namespace npurt::cpu {

// For `units` that cannot be divided, and that together cost as much as touching `elements`.
inline int64_t task_count(int64_t units, int64_t elements, int threads) {
  // A smaller task takes less time than handing it to another thread.
  constexpr int64_t kLeastElements = int64_t{1} << 14;
  const int64_t most = threads == 1 ? 1 : std::min(units, int64_t{4} * threads);
  return std::max<int64_t>(std::min(elements / kLeastElements, most), 1);
}

// One task's part of [0, count).
struct TaskRange {
  TaskRange(int64_t count, int64_t task, int64_t tasks)
      : begin(count * task / tasks), end(count * (task + 1) / tasks) {}
  int64_t size() const { return end - begin; }

  int64_t begin;
  int64_t end;
};

// Zeroes each of `rows` rows from column `used` on.
inline void zero_padding(const RunContext& context, int threads, int64_t* data, int64_t rows, int64_t columns,
                         int64_t used) {
  const int64_t tasks = task_count(columns - used, rows * (columns - used), threads);
  context.parallel(tasks, [&](int64_t task, std::byte* /*scratch*/) {
    const TaskRange range(columns - used, task, tasks);
    for (int64_t row = 0; row < rows; ++row)
      std::memset(data + row * columns + used + range.begin, 0, range.size() * sizeof(int64_t));
  });
}

}  // namespace npurt::cpu
