// Counts and limits the bytes of the AlignedBuffers that are made while it is the current budget.
#pragma once

#include <atomic>
#include <cstdint>
#include <memory>

#include "base/current.h"

namespace npurt {

// Held by shared_ptr, since a buffer keeps its budget alive. Any thread may call any function.
class MemoryBudget : public std::enable_shared_from_this<MemoryBudget> {
 public:
  // 0 is no limit.
  explicit MemoryBudget(int64_t limit) : limit_(limit) {}

  // Fails as out of memory, and charges nothing, where the total would pass the limit.
  void charge(int64_t bytes);
  void refund(int64_t bytes) { held_ -= bytes; }

  int64_t held() const { return held_; }
  int64_t peak() const { return peak_; }
  // How many charges have failed.
  int64_t refusals() const { return refusals_; }

 private:
  const int64_t limit_;
  std::atomic<int64_t> held_ = 0;
  std::atomic<int64_t> peak_ = 0;
  std::atomic<int64_t> refusals_ = 0;
};

}  // namespace npurt
