#include "base/aligned_buffer.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>

#include "base/checked.h"
#include "base/memory_budget.h"

namespace npurt {
namespace {

// Large blocks are mapped directly: malloc would keep freed ones as holes in its heap, and memory
// would creep upward as shapes change.
constexpr int64_t kMappedFrom = int64_t{256} << 10;
constexpr int64_t kHugePage = int64_t{2} << 20;

// Page faults are much of a first run. So the block begins on a huge page, and the small pages after its last
// huge one are asked for at once. Both are hints, which a system may refuse.
std::byte* map_block(int64_t bytes) {
  const int64_t spare = bytes < kHugePage ? 0 : kHugePage;
  void* mapping =
      mmap(nullptr, checked_add(bytes, spare), PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapping == MAP_FAILED) return nullptr;
  const int64_t skipped =
      spare == 0 ? 0 : static_cast<int64_t>(-reinterpret_cast<uintptr_t>(mapping) % kHugePage);
  std::byte* block = static_cast<std::byte*>(mapping) + skipped;
  if (skipped > 0) munmap(mapping, skipped);
  if (spare > skipped) munmap(block + bytes, spare - skipped);
  madvise(block, bytes, MADV_HUGEPAGE);
  madvise(block + bytes / kHugePage * kHugePage, bytes % kHugePage, MADV_POPULATE_WRITE);
  return block;
}

int64_t whole_pages(int64_t bytes) { return round_up(bytes, sysconf(_SC_PAGESIZE)); }

}  // namespace

void AlignedBuffer::Release::operator()(std::byte* data) const {
  if (bytes >= kMappedFrom) {
    munmap(data, whole_pages(bytes));
  } else {
    std::free(data);
  }
  if (budget) budget->refund(bytes);
}

void AlignedBuffer::reserve(int64_t bytes) {
  if (data_ && bytes <= size()) return;
  data_.reset();
  // No machine has this much, and no sum of what is below it overflows.
  constexpr int64_t kImpossible = int64_t{1} << 56;
  if (bytes < kImpossible) {
    const int64_t rounded = round_up(std::max<int64_t>(bytes, 1), kAlignment);
    MemoryBudget* budget = Current<MemoryBudget>::get();
    if (budget != nullptr) budget->charge(rounded);
    data_ = {rounded < kMappedFrom ? static_cast<std::byte*>(std::aligned_alloc(kAlignment, rounded))
                                   : map_block(whole_pages(rounded)),
             Release{rounded, budget != nullptr ? budget->shared_from_this() : nullptr}};
    if (!data_ && budget != nullptr) budget->refund(rounded);
  }
  if (!data_) fail(ErrorCode::kOutOfMemory, "out of memory: cannot allocate {} bytes", bytes);
}

}  // namespace npurt
