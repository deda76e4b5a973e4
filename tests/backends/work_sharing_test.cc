// The cutting of loops into tasks, which all of the CPU's kernels use.
#include "backends/cpu/work_sharing.h"

#include <doctest/doctest.h>

#include <algorithm>
#include <atomic>
#include <thread>
#include <vector>

#include "base/thread_pool.h"

namespace npurt::cpu {
namespace {

std::vector<int64_t> block_sizes(const Cut& cut) {
  std::vector<int64_t> sizes;
  for (int64_t block = 0; block < cut.blocks; ++block) sizes.push_back(cut.size(block));
  CHECK(std::ranges::max(sizes) <= cut.longest());
  return sizes;
}

TEST_CASE("a cut makes nearly equal blocks of whole units") {
  CHECK(block_sizes(Cut::at_most(10, 4)) == std::vector<int64_t>{3, 3, 4});
  CHECK(block_sizes(Cut::at_most(10, 99)) == std::vector<int64_t>{10});
  CHECK(block_sizes(Cut::at_most(400, 384, 24)) == std::vector<int64_t>{192, 208});
  CHECK(block_sizes(Cut::into(7, 2)) == std::vector<int64_t>{3, 4});
  CHECK(block_sizes(Cut::into(2, 5)) == std::vector<int64_t>{1, 1});
  CHECK(block_sizes(Cut::into(0, 5)) == std::vector<int64_t>{0});
}

TEST_CASE("a loop is cut into the tasks that it is worth, and as many for each thread") {
  CHECK(Workload{0}.cut(100, 4).blocks == 1);
  CHECK(Workload{3}.cut(100, 64).blocks == 3);
  CHECK(Workload{5}.cut(100, 4).blocks == 8);
  CHECK(Workload{5}.cut(6, 4).blocks == 6);
  CHECK(Workload{50}.cut(100, 1).blocks == 50);
  CHECK(Workload{50}.coarse(1).cut(100, 1).blocks == 1);
  CHECK(Workload{50}.coarse(2).cut(100, 2).blocks == 8);
  CHECK(Workload{50}.fine(2).cut(100, 2).blocks == 32);
}

TEST_CASE("shared work visits each unit once, and a small loop stays on its thread") {
  for (const int threads : {1, 2, 5}) {
    ThreadPool pool(threads);
    for (const int64_t units : {0, 1, 7, 1000}) {
      for (const Workload work : {Workload{0}, Workload{1}, Workload{3}, Workload{5000}}) {
        INFO(units, " units worth ", work.tasks, " tasks on ", threads, " threads");
        std::vector<std::atomic<int>> visits(units);
        std::atomic<bool> has_moved = false;
        const std::thread::id caller = std::this_thread::get_id();
        share({.pool = &pool}, units, work, [&](int64_t unit, std::byte* /*scratch*/) {
          ++visits[unit];
          if (std::this_thread::get_id() != caller) has_moved = true;
        });
        CHECK(std::ranges::all_of(visits, [](int count) { return count == 1; }));
        if (work.tasks < 2) CHECK_FALSE(has_moved);
      }
    }
  }
}

}  // namespace
}  // namespace npurt::cpu
