#include "guest/allocation_faults.h"

#include <dlfcn.h>
#include <pthread.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <cstdlib>
#include <new>

namespace {

std::atomic<int64_t> g_left = INT64_MAX;
std::atomic<bool> g_lasting = false;
std::atomic<int64_t> g_live = 0;

bool must_fail() {
  const int64_t left = g_left--;
  if (left > 0 || (left < 0 && !g_lasting)) return false;
  errno = ENOMEM;
  return true;
}

void* counted(void* block) {
  if (block != nullptr) ++g_live;
  return block;
}

}  // namespace

namespace npurt {

void fail_allocation(int64_t allowed, bool lasting) {
  g_lasting = lasting;
  g_left = allowed;
}

bool stop_failing() { return g_left.exchange(INT64_MAX) < 0; }
int64_t live_allocations() { return g_live; }

}  // namespace npurt

#pragma GCC visibility push(default)
#if defined(NPURT_SANITIZED) || defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__) || \
    !defined(__GLIBC__)

void* operator new(size_t bytes) {
  if (must_fail()) throw std::bad_alloc();
  return counted(std::malloc(bytes));
}
void* operator new(size_t bytes, const std::nothrow_t& /*tag*/) noexcept {
  return must_fail() ? nullptr : counted(std::malloc(bytes));
}
void operator delete(void* block) noexcept {
  if (block != nullptr) --g_live;
  std::free(block);
}
void operator delete(void* block, size_t /*bytes*/) noexcept { operator delete(block); }

#else

// NOLINTBEGIN(bugprone-reserved-identifier, readability-*)
extern "C" {

void* __libc_malloc(size_t bytes);
void* __libc_calloc(size_t count, size_t bytes);
void* __libc_realloc(void* block, size_t bytes);
void* __libc_memalign(size_t alignment, size_t bytes);
void __libc_free(void* block);

void* malloc(size_t bytes) noexcept { return must_fail() ? nullptr : counted(__libc_malloc(bytes)); }
void* calloc(size_t count, size_t bytes) noexcept {
  return must_fail() ? nullptr : counted(__libc_calloc(count, bytes));
}
void* realloc(void* block, size_t bytes) noexcept {
  if (block == nullptr) return malloc(bytes);
  return must_fail() ? nullptr : __libc_realloc(block, bytes);
}
void* aligned_alloc(size_t alignment, size_t bytes) noexcept {
  return must_fail() ? nullptr : counted(__libc_memalign(alignment, bytes));
}
void* memalign(size_t alignment, size_t bytes) noexcept { return aligned_alloc(alignment, bytes); }
int posix_memalign(void** block, size_t alignment, size_t bytes) noexcept {
  return (*block = aligned_alloc(alignment, bytes)) != nullptr ? 0 : ENOMEM;
}
void free(void* block) noexcept {
  if (block != nullptr) --g_live;
  __libc_free(block);
}

static int64_t pages(size_t bytes) {
  return static_cast<int64_t>((bytes + getpagesize() - 1) / getpagesize());
}

void* mmap(void* address, size_t bytes, int protection, int flags, int file, off_t offset) noexcept {
  if (must_fail()) return MAP_FAILED;
  const long block = syscall(SYS_mmap, address, bytes, protection, flags, file, offset);
  if (block != -1) g_live += pages(bytes);
  return reinterpret_cast<void*>(block);  // NOLINT(performance-no-int-to-ptr)
}
int munmap(void* address, size_t bytes) noexcept {
  g_live -= pages(bytes);
  return static_cast<int>(syscall(SYS_munmap, address, bytes));
}

int pthread_create(pthread_t* thread, const pthread_attr_t* how, void* (*body)(void*),
                   void* argument) noexcept {
  static const auto kReal = reinterpret_cast<decltype(&pthread_create)>(dlsym(RTLD_NEXT, "pthread_create"));
  return must_fail() ? EAGAIN : kReal(thread, how, body, argument);
}
}
// NOLINTEND(bugprone-reserved-identifier, readability-*)

#endif
#pragma GCC visibility pop
