#include "base/host_loop.h"

#include <algorithm>

#include "base/current.h"
#include "base/os/cpu_limits.h"
#include "base/os/forks.h"

namespace npurt {

// Each has scratch memory of its own.
constexpr int kMostHostThreads = 1024;

HostLoop::HostLoop(HostParallel host, int threads)
    : host_(host),
      workers_(std::min(threads == 0 ? usable_cores() : threads, kMostHostThreads)),
      team_(workers_) {}

void HostLoop::run(int64_t tasks, Team::Body body) {
  const auto take_seat = [](void* team, size_t seat) { static_cast<Team*>(team)->take_seat(seat); };
  team_.run_in_seats(tasks, body, [&](int seats) {
    if (has_lost_threads() || Current<const SharedLockScope>::get() != nullptr) return;
    host_.function(host_.context, seats, take_seat, &team_);
  });
}

}  // namespace npurt
