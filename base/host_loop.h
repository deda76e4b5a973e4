// The parallel loop on the threads of the program that embeds npurt.
#pragma once

#include <cstddef>

#include "base/team.h"
#include "base/thread_pool.h"

namespace npurt {

// As npurt_options_set_parallel() takes it.
struct HostParallel {
  void (*function)(void* context, size_t count, void (*task)(void* job, size_t index), void* job) = nullptr;
  void* context = nullptr;
};

// While one is current, loops stay on the calling thread. A host that takes up other work as it waits could
// else come to a lock that this thread holds.
struct SharedLockScope {};

// The host gets one call for each thread, and those calls share a loop's tasks among themselves. So it may
// make them at once or in turn, and none waits for another.
class HostLoop final : public ParallelLoop {
 public:
  // 0 asks for every core that the process may use.
  HostLoop(HostParallel host, int threads);

  int workers() const override { return workers_; }
  void run(int64_t tasks, Team::Body body) override;

 private:
  HostParallel host_;
  int workers_;
  Team team_;
};

}  // namespace npurt
