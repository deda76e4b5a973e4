#include "base/thread_pool.h"

#include <doctest/doctest.h>
#include <tbb/global_control.h>
#include <tbb/task_arena.h>
#include <unistd.h>

#include <atomic>
#include <cfenv>
#include <chrono>
#include <condition_variable>
#include <fstream>
#include <future>
#include <mutex>
#include <set>
#include <thread>
#include <vector>

#include "base/aligned_buffer.h"
#include "base/error.h"
#include "base/memory_budget.h"
#include "base/os/cpu_limits.h"
#include "base/stop_signal.h"

namespace npurt {
namespace {

constexpr int kThreads = 5;

struct FiveThreads {
  tbb::global_control limit{tbb::global_control::max_allowed_parallelism, kThreads};
};

}  // namespace

TEST_CASE_FIXTURE(FiveThreads, "each task runs once, and no two running tasks share a worker") {
  for (const int threads : {1, 2, kThreads}) {
    ThreadPool pool(threads);
    for (const int tasks : {0, 1, 4, 5, 6, 1000}) {
      std::vector<std::atomic<int>> runs(tasks);
      std::vector<std::atomic<bool>> busy(pool.size());
      std::atomic<bool> shared = false;
      pool.enter([&] {
        pool.run(tasks, [&](int64_t task, int worker) {
          if (busy.at(worker).exchange(true)) shared = true;
          ++runs.at(task);
          busy[worker] = false;
        });
      });
      CHECK(!shared.load());
      for (const std::atomic<int>& count : runs) REQUIRE(count.load() == 1);
    }
  }
}

TEST_CASE_FIXTURE(FiveThreads, "five threads really run at once, however few cores there are") {
  std::mutex mutex;
  std::condition_variable arrival;
  std::set<std::thread::id> threads;
  ThreadPool(kThreads).run(kThreads, [&](int64_t, int) {
    std::unique_lock lock(mutex);
    threads.insert(std::this_thread::get_id());
    arrival.notify_all();
    // The limit only turns a hang into a failure.
    arrival.wait_for(lock, std::chrono::seconds(20), [&] { return threads.size() == kThreads; });
  });
  CHECK(threads.size() == kThreads);
}

TEST_CASE_FIXTURE(FiveThreads, "workers come back after pauses, and stay through many loops") {
  ThreadPool pool(3);
  pool.enter([&] {
    std::vector<int> sums(7);
    for (int round = 0; round < 60; ++round) {
      for (int loop = 0; loop < 200; ++loop) pool.run(7, [&](int64_t task, int) { ++sums[task]; });
      // On both sides of the time for which a worker waits.
      std::this_thread::sleep_for(std::chrono::microseconds(10 * round));
      std::atomic<int> arrived = 0;
      std::atomic<int> met = 0;
      const auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds(20);
      pool.run(3, [&](int64_t, int) {
        // The limit only turns a hang into a failure.
        for (++arrived; arrived < 3 && std::chrono::steady_clock::now() < deadline;)
          std::this_thread::yield();
        met += arrived == 3 ? 1 : 0;
      });
      REQUIRE(met.load() == 3);
    }
    CHECK(sums == std::vector(7, 60 * 200));
  });
}

TEST_CASE_FIXTURE(FiveThreads, "a task's error reaches the caller, and the pool goes on working") {
  ThreadPool pool(kThreads);
  const auto failing = [](int64_t task, int) {
    if (task == 77) fail(ErrorCode::kInternal, "task {}", task);
  };
  CHECK_THROWS_WITH_AS(pool.run(100, failing), "task 77", Error);
  std::atomic<int64_t> sum = 0;
  pool.run(100, [&](int64_t task, int) { sum += task; });
  CHECK(sum.load() == 4950);
}

TEST_CASE_FIXTURE(FiveThreads, "after a cancel, no worker starts more than the task that it has taken") {
  for (const int threads : {1, kThreads}) {
    ThreadPool pool(threads);
    StopSignal stop;
    const Current<const StopSignal> current(&stop);
    std::atomic<int> done = 0;
    const auto cancelling = [&](int64_t, int) {
      stop.cancel();
      ++done;
    };
    CHECK_THROWS_AS(pool.run(1000, cancelling), Stopped);
    CHECK(done.load() <= threads);
    stop.clear();
    done = 0;
    pool.run(1000, [&](int64_t, int) { ++done; });
    CHECK(done.load() == 1000);
  }
}

TEST_CASE_FIXTURE(FiveThreads, "workers charge the caller's budget") {
  const auto budget = std::make_shared<MemoryBudget>(0);
  const Current current(budget.get());
  std::vector<AlignedBuffer> buffers(1000);
  ThreadPool(kThreads).run(1000, [&](int64_t task, int) { buffers[task].reserve(kAlignment); });
  CHECK(budget->held() == 1000 * kAlignment);
  buffers.clear();
  CHECK(budget->held() == 0);
  CHECK(budget->peak() == 1000 * kAlignment);
}

TEST_CASE_FIXTURE(FiveThreads, "the thread count is clamped to what the process may use") {
  CHECK(ThreadPool(0).size() == std::min(usable_cores(), kThreads));
  CHECK(ThreadPool(1000).size() == kThreads);
  CHECK(ThreadPool(3).size() == 3);
  CHECK_THROWS_AS(ThreadPool(-1), Error);
}

TEST_CASE_FIXTURE(FiveThreads, "tasks run in the caller's floating-point mode, even where it changes") {
  ThreadPool pool(kThreads);
  for (const int rounding : {FE_TONEAREST, FE_UPWARD, FE_TONEAREST}) {
    std::fesetround(rounding);
    std::atomic<int> others = 0;
    const auto count = [&](int64_t /*task*/, int /*worker*/) {
      others += std::fegetround() != rounding ? 1 : 0;
    };
    pool.run(100, count);
    pool.enter([&] {
      count(0, 0);
      pool.run(100, count);
    });
    CHECK(others.load() == 0);
  }
}

TEST_CASE("loops hold no memory for a worker that is busy elsewhere") {
  const auto resident_bytes = [] {
    int64_t pages = 0;
    std::ifstream("/proc/self/statm") >> pages >> pages;
    return pages * sysconf(_SC_PAGESIZE);
  };
  const tbb::global_control one_worker(tbb::global_control::max_allowed_parallelism, 2);
  std::promise<void> started;
  const auto release = std::make_shared<std::promise<void>>();
  tbb::task_arena elsewhere(2);
  elsewhere.enqueue([&started, release] {
    started.set_value();
    release->get_future().wait();
  });
  started.get_future().wait();

  ThreadPool pool(2);
  const auto loop = [&](int times) {
    for (int i = 0; i < times; ++i) pool.run(2, [](int64_t /*task*/, int /*worker*/) {});
  };
  loop(1000);
  const int64_t before = resident_bytes();
  loop(100'000);
  CHECK(resident_bytes() - before < 4 << 20);
  release->set_value();
}

}  // namespace npurt
