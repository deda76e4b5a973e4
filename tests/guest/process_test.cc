// Sharing a process: with many threads, with the host's own oneTBB, and with fork().
#include <sys/wait.h>
#include <tbb/global_control.h>
#include <tbb/parallel_for.h>
#include <tbb/task_group.h>
#include <unistd.h>

#include <barrier>
#include <filesystem>
#include <optional>
#include <thread>

#include "guest/hosting.h"
#include "heap_in_use.h"

namespace npurt {
namespace {

struct Net {
  tbb::global_control limit{tbb::global_control::max_allowed_parallelism, 3};
  npu::Model model{kModels + "net.onnx", npu::Options().set("threads", "3")};
  Images images{100};
  Floats expected = images.through(model);
};

int64_t thread_count() { return std::distance(std::filesystem::directory_iterator("/proc/self/task"), {}); }

TEST_CASE_FIXTURE(
    Net, "eight threads with a session each give one thread's results for 10,000 runs, in flat memory") {
  constexpr int kThreads = 8;
  constexpr int kRuns = 10'000 / kThreads;
  const std::vector<Images> batches{Images(1), Images(2), Images(5), Images(40)};
  std::vector<Floats> wanted;
  for (const Images& batch : batches) wanted.push_back(batch.through(model));

  std::vector<int64_t> heap;
  heap.reserve(2);
  std::barrier all(kThreads, [&]() noexcept { heap.push_back(heap_in_use()); });
  std::atomic<int> wrong = 0;
  std::vector<std::jthread> threads;
  for (int thread = 0; thread < kThreads; ++thread) {
    threads.emplace_back([&, thread] {
      npu::Session session(model);
      for (const Images& batch : batches) batch.through(session);
      const size_t held = session.held_bytes();
      all.arrive_and_wait();
      for (int run = 0; run < kRuns; ++run) {
        const size_t which = (run + thread) % batches.size();
        if (batches[which].through(session) != wanted[which]) ++wrong;
      }
      if (session.held_bytes() != held) ++wrong;
      all.arrive_and_wait();
    });
  }
  threads.clear();
  CHECK(wrong.load() == 0);
  CHECK(heap[1] <= heap[0] + 65536);  // Less than the smallest leak of each run would come to.
}

TEST_CASE_FIXTURE(Net, "calls that overlap on one session are refused, and the others give their results") {
  npu::Session session(model);
  const Images small(1);
  std::atomic<int> refused = 0;
  std::atomic<int> failed = 0;
  const auto call = [&](const std::function<void()>& work) {
    try {
      work();
    } catch (const npu::Error& error) {
      ++(error.code() == NPURT_INVALID_ARGUMENT ? refused : failed);
    }
  };
  const auto use = [&](const Images& batch) {
    for (int round = 0; round < 100 || refused == 0; ++round) {
      call([&] { set_floats(session, 0, batch.sizes, batch.values); });
      call([&] { session.run(); });
      call([&] { session.trim(); });
    }
  };
  small.through(session);
  std::thread other([&] { use(small); });
  use(images);
  other.join();
  CHECK(failed.load() == 0);
  CHECK(images.through(session) == expected);
}

TEST_CASE_FIXTURE(Net, "sessions run inside the host's own oneTBB tasks, even cancelled ones") {
  std::atomic<int> right = 0;
  tbb::parallel_for(0, 12, [&](int /*task*/) {
    npu::Session session(model);
    right += images.through(session) == expected ? 1 : 0;
  });
  CHECK(right.load() == 12);

  npu::Session session(model);
  tbb::task_group group;
  group.run_and_wait([&] {
    group.cancel();
    for (int run = 0; run < 2; ++run) CHECK(images.through(session) == expected);
  });
}

TEST_CASE_FIXTURE(Net, "a session works where the host takes oneTBB's workers away") {
  npu::Session session(model);
  CHECK(images.through(session) == expected);
  const tbb::global_control none(tbb::global_control::max_allowed_parallelism, 1);
  CHECK(images.through(session) == expected);
}

TEST_CASE_FIXTURE(Net, "a child forked just after a run uses old and new sessions, on one thread") {
  std::optional<npu::Session> session(model);
  for (int attempt = 0; attempt < 100; ++attempt) {
    REQUIRE(images.through(*session) == expected);
    const pid_t child = fork();
    if (child == 0) {
      alarm(60);                               // Only turns a hang into a failure.
      const int64_t threads = thread_count();  // An emulator has some of its own.
      bool right = images.through(*session) == expected;
      session.emplace(model);
      right = right && images.through(*session) == expected;
      session.reset();
      std::_Exit(right && thread_count() == threads ? 0 : 1);
    }
    int status = -1;
    waitpid(child, &status, 0);
    REQUIRE(status == 0);
  }
  CHECK(thread_count() > 1);
}

}  // namespace
}  // namespace npurt
