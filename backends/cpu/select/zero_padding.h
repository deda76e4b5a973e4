// Clears the unused part of a result whose size depends on data.
#pragma once

#include <cstring>

#include "backends/cpu/work_sharing.h"

namespace npurt::cpu {

// Zeroes each of `rows` rows from column `used` on.
inline void zero_padding(const RunContext& context, int threads, int64_t* data, int64_t rows, int64_t columns,
                         int64_t used) {
  const Workload work = Workload::copied(rows * (columns - used) * int64_t{sizeof(int64_t)}).coarse(threads);
  share_ranges(context, columns - used, work, [&](Range range, std::byte* /*scratch*/) {
    for (int64_t row = 0; row < rows; ++row)
      std::memset(data + row * columns + used + range.begin, 0, range.size() * sizeof(int64_t));
  });
}

}  // namespace npurt::cpu
