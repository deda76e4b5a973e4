// A mutex that serves threads in the order in which they come. With std::mutex, a thread that steps in a loop
// could keep the others out until its reply had ended.
#pragma once

#include <atomic>
#include <cstdint>

namespace npurt::tasks {

// It waits on an atomic, as std::condition_variable::wait would need GCC 12's libstdc++ at run time.
class FairMutex {
 public:
  void lock() {
    const uint32_t ticket = next_ticket_++;
    for (uint32_t served = served_; served != ticket; served = served_) served_.wait(served);
  }

  void unlock() {
    ++served_;
    served_.notify_all();
  }

 private:
  std::atomic<uint32_t> next_ticket_ = 0;
  std::atomic<uint32_t> served_ = 0;
};

}  // namespace npurt::tasks
