#include "base/thread_pool.h"

#include <tbb/global_control.h>
#include <tbb/parallel_for.h>
#include <tbb/task_arena.h>

#include <algorithm>
#include <atomic>
#include <cfenv>
#include <exception>
#include <optional>
#include <tuple>
#include <vector>

#include "base/aligned_buffer.h"
#include "base/error.h"
#include "base/memory_budget.h"
#include "base/os/cpu_limits.h"
#include "base/os/forks.h"
#include "base/os/thread_room.h"
#include "base/stop_signal.h"

namespace npurt {
namespace {

struct alignas(kAlignment) Share {
  std::atomic<int64_t> next;
  int64_t end;
};

femode_t float_mode() {
  femode_t mode{};
  fegetmode(&mode);
  return mode;
}

// An arena imposes the rounding and flush-to-zero mode in which it was made. Results must not depend on the
// thread count, so all work is done in the caller's.
class InFloatMode {
 public:
  explicit InFloatMode(const femode_t& mode) { fesetmode(&mode); }
  ~InFloatMode() { fesetmode(&outer_); }
  InFloatMode(const InFloatMode&) = delete;
  InFloatMode& operator=(const InFloatMode&) = delete;

 private:
  const femode_t outer_ = float_mode();
};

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
  if (threads < 0) fail(ErrorCode::kInvalidArgument, "the thread count is {}; it must be 0 or more", threads);
  if (has_lost_threads()) return 1;
  if (threads == 0) threads = usable_cores();
  if (threads == 1) return 1;
  return is_tbb_usable() ? static_cast<int>(std::min<size_t>(threads, allowed_threads())) : 1;
}

}  // namespace

struct ThreadPool::Workers {
  explicit Workers(int threads) : shares(threads) {}

  // Not before the first loop that is worth sharing, so a small model starts no thread. Where there is no
  // room for any, the loops are serial until the next enter().
  bool start() {
    if (arena || !std::exchange(may_start, false)) return arena.has_value();
    const size_t stack_bytes = tbb::global_control::active_value(tbb::global_control::thread_stack_size);
    const int room = room_for_threads(static_cast<int>(shares.size()) - 1, stack_bytes);
    if (room == 0) return false;
    try {
      arena.emplace(room + 1).initialize();
    } catch (...) {
      arena.reset();  // It would wait for ever for the initialisation that failed.
    }
    return arena.has_value();
  }

  std::optional<tbb::task_arena> arena;
  std::vector<Share> shares;
  bool may_start = true;
};

ThreadPool::ThreadPool(int threads) : size_(clamp_threads(threads)) {
  if (size_ > 1) workers_ = std::make_unique<Workers>(size_);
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
  if (workers_) workers_->may_start = true;
  if (workers_ && workers_->arena && !has_lost_threads()) {
    const femode_t mode = float_mode();
    workers_->arena->execute([&] {
      const InFloatMode callers(mode);
      body();
    });
  } else {
    body();
  }
}

void ThreadPool::run(int64_t tasks, FunctionRef<void(int64_t, int)> body) {
  if (delegate_ != nullptr) return delegate_->run(tasks, body);
  const StopSignal& stop = current_stop_signal();
  const auto team = static_cast<int>(std::min<int64_t>(tasks, size_));
  if (team <= 1 || has_lost_threads() || !workers_->start()) {
    for (int64_t task = 0; task < tasks; ++task) {
      stop.poll();
      body(task, 0);
    }
    return;
  }
  std::vector<Share>& shares = workers_->shares;
  for (int worker = 0; worker < team; ++worker) {
    shares[worker].next.store(tasks * worker / team, std::memory_order_relaxed);
    shares[worker].end = tasks * (worker + 1) / team;
  }
  // No exception reaches oneTBB, which allocates to carry one and terminates if it cannot.
  std::atomic<bool> failed = false;
  std::exception_ptr failure;
  MemoryBudget* const budget = Current<MemoryBudget>::get();
  const femode_t mode = float_mode();
  // oneTBB promises no workers, so whoever finishes a share goes on to the others'.
  const auto work = [&](int worker) {
    const Current current_stop(&stop);
    const Current current_budget(budget);
    const InFloatMode callers(mode);
    // A thread starts with the same share in every loop, where its cache has the last one's results.
    const int home = std::max(tbb::this_task_arena::current_thread_index(), 0);
    try {
      for (int i = 0; i < team; ++i) {
        Share& share = shares[(home + i) % team];
        for (int64_t task = 0; (task = share.next.fetch_add(1, std::memory_order_relaxed)) < share.end;) {
          stop.poll();
          body(task, worker);
        }
      }
    } catch (...) {
      if (!failed.exchange(true)) failure = std::current_exception();
      for (int i = 0; i < team; ++i) shares[i].next.store(shares[i].end, std::memory_order_relaxed);
    }
  };
  try {
    // The static partitioner mails each task to a worker, and the mail piles up while that one is elsewhere.
    workers_->arena->execute([&] { tbb::parallel_for(0, team, work, tbb::simple_partitioner()); });
  } catch (const std::exception&) {
    work(0);  // oneTBB found no memory or no thread, and has waited for those that began.
  }
  if (failure) std::rethrow_exception(failure);
}

}  // namespace npurt
