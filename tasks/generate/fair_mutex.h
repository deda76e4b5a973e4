// A mutex that serves threads in the order in which they come. With std::mutex, a thread that steps in a loop
// could keep the others out until its reply had ended.
#pragma once

#include <atomic>
#include <cstdint>
#include <thread>

#include "base/error.h"

namespace npurt::tasks {

// It waits on an atomic, as std::condition_variable::wait would need GCC 12's libstdc++ at run time.
class FairMutex {
 public:
  void lock() {
    if (owner_ == std::this_thread::get_id()) {
      fail(kInvalid,
           "this thread is within a step of the same generator; while a parallel function waits, it must not "
           "take up other work on that generator's chats");
    }
    const uint32_t ticket = next_ticket_++;
    for (uint32_t served = served_; served != ticket; served = served_) served_.wait(served);
    owner_ = std::this_thread::get_id();
  }

  void unlock() {
    owner_ = std::thread::id();
    ++served_;
    served_.notify_all();
  }

 private:
  std::atomic<uint32_t> next_ticket_ = 0;
  std::atomic<uint32_t> served_ = 0;
  std::atomic<std::thread::id> owner_;
};

}  // namespace npurt::tasks
