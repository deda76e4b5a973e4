#include "allocations.h"

#include <cstdlib>
#include <new>

namespace {

thread_local int64_t made = 0;
thread_local int64_t limit = INT64_MAX;

}  // namespace

// A sanitizer's own would not pair with the operator delete below.
void* operator new(size_t bytes, const std::nothrow_t& /*tag*/) noexcept {
  return made++ < limit ? std::malloc(bytes == 0 ? 1 : bytes) : nullptr;
}

void* operator new(size_t bytes) {
  void* block = operator new(bytes, std::nothrow);
  if (block == nullptr) throw std::bad_alloc();
  return block;
}

void operator delete(void* block) noexcept { std::free(block); }
void operator delete(void* block, size_t) noexcept { std::free(block); }

namespace npurt {

int64_t count_allocations(FunctionRef<void()> work) {
  const int64_t before = made;
  work();
  return made - before;
}

void limit_allocations(int64_t allowed, FunctionRef<void()> work) {
  struct Lift {
    ~Lift() { limit = INT64_MAX; }
  } lift;
  limit = made + allowed;
  work();
}

}  // namespace npurt
