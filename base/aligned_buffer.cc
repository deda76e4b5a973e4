#include "base/aligned_buffer.h"

#include <algorithm>
#include <cstdlib>

#include "base/checked.h"
#include "base/memory_budget.h"
#include "base/os/pages.h"

namespace npurt {
namespace {

// Large blocks are mapped directly: malloc would keep freed ones as holes in its heap, and memory
// would creep upward as shapes change.
constexpr int64_t kMappedFrom = int64_t{256} << 10;

}  // namespace

void AlignedBuffer::Release::operator()(std::byte* data) const {
  if (bytes >= kMappedFrom) {
    unmap_pages(data, bytes);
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
                                   : map_pages(rounded),
             Release{rounded, budget != nullptr ? budget->shared_from_this() : nullptr}};
    if (!data_ && budget != nullptr) budget->refund(rounded);
  }
  if (!data_) fail(ErrorCode::kOutOfMemory, "out of memory: cannot allocate {} bytes", bytes);
}

}  // namespace npurt
