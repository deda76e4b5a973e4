// Watches the memory that does not pass through operator new: aligned buffers and mappings. The linker
// sends npurt's calls of aligned_alloc, mmap and munmap here.
#pragma once

#include <cstdint>

#include "base/function_ref.h"

namespace npurt {

// On any thread.
int64_t count_buffers(FunctionRef<void()> work);

// What npurt has mapped, and what the whole process has in use on the heap.
int64_t held_bytes();

}  // namespace npurt
