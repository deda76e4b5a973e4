#include "allocations.h"

#include <cstdlib>
#include <new>

namespace {

thread_local int64_t made = 0;
thread_local int64_t limit = INT64_MAX;

}  // namespace

void* operator new(size_t bytes) {
  void* block = made++ < limit ? std::malloc(bytes == 0 ? 1 : bytes) : nullptr;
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
