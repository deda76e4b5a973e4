#include "base/os/forks.h"

#include <pthread.h>
#include <sys/stat.h>

#include <atomic>

namespace npurt {
namespace {

std::atomic<bool> g_had_threads = false;
std::atomic<bool> g_lost_threads = false;

// The folder has a link for each thread, beside the usual two.
bool is_only_thread() {
  struct stat threads {};
  return stat("/proc/self/task", &threads) == 0 && threads.st_nlink == 3;
}

// At load and not at first use, since the host may use oneTBB and fork before it makes a session.
[[maybe_unused]] const int kRegistered =
    pthread_atfork([] { g_had_threads = !is_only_thread(); }, nullptr,
                   [] { g_lost_threads = g_lost_threads || g_had_threads; });

}  // namespace

bool has_lost_threads() { return g_lost_threads.load(std::memory_order_relaxed); }

}  // namespace npurt
