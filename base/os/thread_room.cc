#include "base/os/thread_room.h"

#include <pthread.h>
#include <sys/mman.h>

#include <mutex>
#include <vector>

namespace npurt {
namespace {

// oneTBB's library and first arenas, and then what it takes for each worker.
constexpr size_t kSpareBytes = size_t{16} << 20;
constexpr size_t kSpareBytesEach = size_t{2} << 20;

void* pass(void* gate) {
  const std::lock_guard lock(*static_cast<std::mutex*>(gate));
  return nullptr;
}

}  // namespace

int room_for_threads(int wanted, size_t stack_bytes) {
  std::vector<pthread_t> threads;
  threads.reserve(wanted);
  // Never touched, so it costs no pages.
  const size_t spare_bytes = kSpareBytes + wanted * kSpareBytesEach;
  void* spare = mmap(nullptr, spare_bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (spare == MAP_FAILED) return 0;

  pthread_attr_t how;
  pthread_attr_init(&how);
  pthread_attr_setstacksize(&how, stack_bytes);
  std::mutex gate;
  gate.lock();
  for (pthread_t thread{}; std::ssize(threads) < wanted && pthread_create(&thread, &how, pass, &gate) == 0;)
    threads.push_back(thread);
  gate.unlock();
  for (const pthread_t thread : threads) pthread_join(thread, nullptr);
  pthread_attr_destroy(&how);
  munmap(spare, spare_bytes);
  return static_cast<int>(threads.size());
}

}  // namespace npurt
