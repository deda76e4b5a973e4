#include "base/memory_budget.h"

#include "base/checked.h"

namespace npurt {

void MemoryBudget::charge(int64_t bytes) {
  int64_t before = held_;
  do {
    if (limit_ == 0 || bytes <= limit_ - before) continue;
    ++refusals_;
    fail(
        ErrorCode::kOutOfMemory,
        "the session holds {} bytes and needs {} more, but its memory_limit is {}; raise it, or give smaller "
        "inputs",
        before, bytes, limit_);
  } while (!held_.compare_exchange_weak(before, checked_add(before, bytes)));
  for (int64_t peak = peak_; peak < before + bytes && !peak_.compare_exchange_weak(peak, before + bytes);) {
  }
}

}  // namespace npurt
