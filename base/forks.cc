#include "base/forks.h"

#include <pthread.h>

#if __has_include(<sys/single_threaded.h>)
#include <sys/single_threaded.h>
#define NPURT_NEVER_HAD_THREADS (__libc_single_threaded != 0)
#else
#define NPURT_NEVER_HAD_THREADS false
#endif

#include <atomic>

namespace npurt {
namespace {

std::atomic<bool> g_had_threads = false;
std::atomic<bool> g_lost_threads = false;

// At load and not at first use, since the host may use oneTBB and fork before it makes a session.
[[maybe_unused]] const int kRegistered =
    pthread_atfork([] { g_had_threads = !NPURT_NEVER_HAD_THREADS; }, nullptr,
                   [] { g_lost_threads = g_lost_threads || g_had_threads; });

}  // namespace

bool has_lost_threads() { return g_lost_threads.load(std::memory_order_relaxed); }

}  // namespace npurt
