#include "runtime/held_memory.h"

#include <sys/mman.h>

#include <atomic>

#include "heap_in_use.h"

namespace {

std::atomic<int64_t> buffers = 0;
std::atomic<int64_t> mapped_bytes = 0;

}  // namespace

// NOLINTBEGIN(bugprone-reserved-identifier, readability-identifier-naming)
extern "C" {

void* __real_aligned_alloc(size_t alignment, size_t bytes);
void* __real_mmap(void* address, size_t bytes, int protection, int flags, int file, off_t offset);
int __real_munmap(void* address, size_t bytes);

void* __wrap_aligned_alloc(size_t alignment, size_t bytes) {
  ++buffers;
  return __real_aligned_alloc(alignment, bytes);
}

void* __wrap_mmap(void* address, size_t bytes, int protection, int flags, int file, off_t offset) {
  ++buffers;
  void* block = __real_mmap(address, bytes, protection, flags, file, offset);
  if (block != MAP_FAILED) mapped_bytes += static_cast<int64_t>(bytes);
  return block;
}

int __wrap_munmap(void* address, size_t bytes) {
  mapped_bytes -= static_cast<int64_t>(bytes);
  return __real_munmap(address, bytes);
}
}
// NOLINTEND(bugprone-reserved-identifier, readability-identifier-naming)

namespace npurt {

int64_t count_buffers(FunctionRef<void()> work) {
  const int64_t before = buffers;
  work();
  return buffers - before;
}

int64_t held_bytes() { return mapped_bytes + heap_in_use(); }

}  // namespace npurt
