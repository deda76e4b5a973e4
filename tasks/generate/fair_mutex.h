// A mutex that serves threads in the order in which they come. With std::mutex, a thread that steps in a loop
// could keep the others out until its reply had ended.
#pragma once

#include <condition_variable>
#include <cstdint>
#include <mutex>

namespace npurt::tasks {

class FairMutex {
 public:
  void lock() {
    std::unique_lock guard(mutex_);
    const uint64_t ticket = next_ticket_++;
    moved_.wait(guard, [&] { return served_ == ticket; });
  }

  void unlock() {
    const std::lock_guard guard(mutex_);
    ++served_;
    moved_.notify_all();
  }

 private:
  std::mutex mutex_;
  std::condition_variable moved_;
  uint64_t next_ticket_ = 0;
  uint64_t served_ = 0;
};

}  // namespace npurt::tasks
