// Watches and limits the calling thread's use of operator new.
#pragma once

#include <cstdint>

#include "base/function_ref.h"

namespace npurt {

int64_t count_allocations(FunctionRef<void()> work);

// Every allocation after the first `allowed` throws std::bad_alloc.
void limit_allocations(int64_t allowed, FunctionRef<void()> work);

}  // namespace npurt
