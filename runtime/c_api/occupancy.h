// Turns away a call on a session that another call is using. It never waits, so it is safe in a callback of
// that other call, and in a child of fork().
#pragma once

#include <atomic>

#include "base/error.h"

namespace npurt {

class Occupancy {
 public:
  class Visit {
   public:
    // Visits that only read may overlap one another.
    Visit(Occupancy& occupancy, bool only_reads) : count_(occupancy.count_), step_(only_reads ? 1 : -1) {
      for (int seen = 0; !count_.compare_exchange_weak(seen, seen + step_, std::memory_order_acquire);) {
        if (seen == 0 || (only_reads && seen > 0)) continue;
        fail(ErrorCode::kInvalidArgument,
             "the session is in use by another call; give each thread a session of its own, or take turns");
      }
    }
    ~Visit() { count_.fetch_sub(step_, std::memory_order_release); }
    Visit(const Visit&) = delete;
    Visit& operator=(const Visit&) = delete;

   private:
    std::atomic<int>& count_;
    int step_;
  };

 private:
  std::atomic<int> count_ = 0;  // The readers, or -1 for one writer.
};

}  // namespace npurt
