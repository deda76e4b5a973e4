// What every function of npurt_tasks.h does at its edge: check its arguments, and turn exceptions into
// statuses.
#pragma once

#include <cstddef>
#include <span>
#include <string_view>

#include "base/c_arguments.h"
#include "base/function_ref.h"
#include "npurt_tasks.h"

namespace npurt::tasks {

// The body may throw Error, from fail(), or npu::Error, from the core's C++ wrapper.
npurt_status* status_of(FunctionRef<void()> body) noexcept;

// A caller's array, whose pointer may be NULL where it is empty.
template <typename T>
std::span<const T> span_of(const T* data, size_t count, const char* name) {
  return count == 0 ? std::span<const T>() : std::span(non_null(data, name), count);
}

inline std::string_view text_of(const char* data, size_t size, const char* name) {
  return size == 0 ? std::string_view() : std::string_view(non_null(data, name), size);
}

// A copy with a zero byte behind it, for the caller to give to npurt_tasks_free().
void* copy_for_caller(const void* data, size_t bytes);

}  // namespace npurt::tasks
