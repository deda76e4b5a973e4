#pragma once

#include <malloc.h>

#include <cstdint>

#ifdef NPURT_SANITIZED
#include <sanitizer/allocator_interface.h>
#endif

namespace npurt {

// The bytes that the whole process has allocated and not freed.
inline int64_t heap_in_use() {
#ifdef NPURT_SANITIZED
  return static_cast<int64_t>(__sanitizer_get_current_allocated_bytes());
#else
  const struct mallinfo2 heap = mallinfo2();
  return static_cast<int64_t>(heap.uordblks + heap.hblkhd);
#endif
}

}  // namespace npurt
