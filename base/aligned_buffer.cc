#include "base/aligned_buffer.h"

#include <sys/mman.h>

#include <algorithm>
#include <cstdlib>

#include "base/checked.h"

namespace npurt {
namespace {

// Large blocks are mapped directly: malloc would keep freed ones as holes in its heap, and memory
// would creep upward as shapes change.
constexpr int64_t kMappedFrom = int64_t{256} << 10;

}  // namespace

void AlignedBuffer::Release::operator()(std::byte* data) const {
  if (mapped_bytes > 0) {
    munmap(data, mapped_bytes);
  } else {
    std::free(data);
  }
}

void AlignedBuffer::reserve(int64_t bytes) {
  if (data_ && bytes <= size_) return;
  data_.reset();
  size_ = round_up(std::max<int64_t>(bytes, 1), kAlignment);
  if (size_ < kMappedFrom) {
    data_ = {static_cast<std::byte*>(std::aligned_alloc(kAlignment, size_)), Release{0}};
  } else if (void* block = mmap(nullptr, size_, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
             block != MAP_FAILED) {
    madvise(block, size_, MADV_HUGEPAGE);
    data_ = {static_cast<std::byte*>(block), Release{size_}};
  }
  if (!data_) fail(ErrorCode::kOutOfMemory, "out of memory: cannot allocate {} bytes", bytes);
}

}  // namespace npurt
