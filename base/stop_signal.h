// Stops a run from another thread, or at a deadline. Work polls the current signal between its tasks.
#pragma once

#include <atomic>
#include <cstdint>
#include <exception>

#include "base/current.h"

namespace npurt {

// Not an Error: nothing is wrong with a node or a model, so no handler of those may rename or absorb it.
struct Stopped : std::exception {
  explicit Stopped(bool by_deadline) : by_deadline(by_deadline) {}
  const char* what() const noexcept override;

  bool by_deadline;
};

// Any thread may call any function. A cancel and a deadline each hold until clear().
class StopSignal {
 public:
  // Safe in a signal handler.
  void cancel() { stop_at_.store(kCancelled, std::memory_order_relaxed); }
  // Replaces an earlier deadline, but not a cancel.
  void set_deadline(int64_t microseconds_from_now);
  void clear() { stop_at_.store(kNever, std::memory_order_relaxed); }

  // Throws Stopped. It reads the clock only while there is a deadline.
  void poll() const {
    if (const int64_t stop_at = stop_at_.load(std::memory_order_relaxed); stop_at != kNever) check(stop_at);
  }

 private:
  static constexpr int64_t kCancelled = INT64_MIN;
  static constexpr int64_t kNever = INT64_MAX;

  static void check(int64_t stop_at);

  std::atomic<int64_t> stop_at_ = kNever;  // In microseconds of the steady clock.
};

// The current signal, or one that never stops. For a loop that polls often.
const StopSignal& current_stop_signal();

inline void poll_stop() { current_stop_signal().poll(); }

}  // namespace npurt
