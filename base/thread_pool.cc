#include "base/thread_pool.h"

#if NPURT_TBB
#include <tbb/global_control.h>
#include <tbb/task_arena.h>
#endif

#include <algorithm>
#include <optional>
#include <tuple>
#include <utility>

#include "base/error.h"
#include "base/os/cpu_limits.h"
#include "base/os/forks.h"
#include "base/os/thread_room.h"
#include "base/stop_signal.h"
#include "base/team.h"

namespace npurt {

#if NPURT_TBB
namespace {

size_t allowed_threads() {
  return tbb::global_control::active_value(tbb::global_control::max_allowed_parallelism);
}

// The first question allocates. If that fails, any later one would wait for ever for its answer.
bool is_tbb_usable() {
  static const bool kUsable = [] {
    try {
      return allowed_threads() > 0;
    } catch (const std::bad_alloc&) {
      return false;
    }
  }();
  return kUsable;
}

int clamp_threads(int threads) {
  if (has_lost_threads()) return 1;
  if (threads == 0) threads = usable_cores();
  if (threads == 1) return 1;
  return is_tbb_usable() ? static_cast<int>(std::min<size_t>(threads, allowed_threads())) : 1;
}

}  // namespace

struct ThreadPool::Workers {
  // Not before the first loop that is worth sharing, so a small model starts no thread. Where there is no
  // room for any, the loops are serial until the next enter().
  bool start(int threads) {
    if (arena || !std::exchange(may_start, false)) return arena.has_value();
    const size_t stack_bytes = tbb::global_control::active_value(tbb::global_control::thread_stack_size);
    const int room = room_for_threads(threads - 1, stack_bytes);
    if (room == 0) return false;
    try {
      team = std::make_shared<Team>(room + 1);
      team->expect_loops(is_entered);
      arena.emplace(room + 1).initialize();
    } catch (...) {
      arena.reset();  // It would wait for ever for the initialisation that failed.
    }
    return arena.has_value();
  }

  // The arena keeps its first place for a caller, so a worker's place is a helper's seat. A worker may arrive
  // after the pool is gone. Where the host has taken all away, the arena would make one nonetheless.
  bool enlist() {
    try {
      if (allowed_threads() < 2) return false;
      arena->enqueue([shared = team] { shared->help(tbb::this_task_arena::current_thread_index()); });
    } catch (const std::bad_alloc&) {
      return false;
    } catch (const std::exception&) {
      return true;  // The task is queued, though no thread could be started for it.
    }
    return true;
  }

  bool try_run(int threads, int64_t tasks, Team::Body body) {
    if (has_lost_threads() || !start(threads)) return false;
    team->run(tasks, body, [&] { return enlist(); });
    return true;
  }

  void set_entered(bool entered) {
    may_start |= entered;
    is_entered = entered;
    if (team) team->expect_loops(entered);
  }

  std::optional<tbb::task_arena> arena;
  std::shared_ptr<Team> team;
  bool is_entered = false;
  bool may_start = true;
};
#else
// No pool has any.
struct ThreadPool::Workers {
  void set_entered(bool /*entered*/) {}
  bool try_run(int /*threads*/, int64_t /*tasks*/, Team::Body /*body*/) { return false; }
};

static int clamp_threads(int /*threads*/) { return 1; }
#endif

ThreadPool::ThreadPool(int threads) : size_(threads < 0 ? threads : clamp_threads(threads)) {
  if (threads < 0) fail(ErrorCode::kInvalidArgument, "the thread count is {}; it must be 0 or more", threads);
  if (size_ > 1) workers_ = std::make_unique<Workers>();
}

ThreadPool::~ThreadPool() {
  if (has_lost_threads()) std::ignore = workers_.release();
}

void ThreadPool::delegate_to(ParallelLoop& loop) {
  size_ = loop.workers();
  workers_.reset();
  delegate_ = &loop;
}

void ThreadPool::enter(FunctionRef<void()> body) {
  if (!workers_) return body();
  workers_->set_entered(true);
  try {
    body();
  } catch (...) {
    workers_->set_entered(false);
    throw;
  }
  workers_->set_entered(false);
}

void ThreadPool::run(int64_t tasks, FunctionRef<void(int64_t, int)> body) {
  if (delegate_ != nullptr) return delegate_->run(tasks, body);
  if (tasks > 1 && size_ > 1 && workers_->try_run(size_, tasks, body)) return;
  const StopSignal& stop = current_stop_signal();
  for (int64_t task = 0; task < tasks; ++task) {
    stop.poll();
    body(task, 0);
  }
}

}  // namespace npurt
