#include "base/os/pages.h"

#include <sys/mman.h>
#include <unistd.h>

#include "base/checked.h"

namespace npurt {
namespace {

constexpr int64_t kHugePage = int64_t{2} << 20;

int64_t whole_pages(int64_t bytes) { return round_up(bytes, sysconf(_SC_PAGESIZE)); }

}  // namespace

// Page faults are much of a first run. So the block begins on a huge page, and the small pages after its last
// huge one are asked for at once. Both are hints, which a system may refuse.
std::byte* map_pages(int64_t bytes) {
  bytes = whole_pages(bytes);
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

void unmap_pages(std::byte* block, int64_t bytes) { munmap(block, whole_pages(bytes)); }

}  // namespace npurt
