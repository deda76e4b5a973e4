#include "tasks/c_api/boundary.h"

#include <algorithm>
#include <cstdlib>
#include <new>

#include "base/os/processor.h"
#include "npurt.hpp"

namespace npurt::tasks {

npurt_status* status_of(FunctionRef<void()> body) noexcept {
  try {
    require_processor();
    body();
    return nullptr;
  } catch (const Error& error) {
    return npurt_status_create(static_cast<int32_t>(error.code()), error.what());
  } catch (const npu::Error& error) {
    return npurt_status_create(error.code(), error.what());
  } catch (const std::bad_alloc&) {
    return npurt_status_create(NPURT_OUT_OF_MEMORY, "out of memory");
  } catch (const std::exception& error) {
    return npurt_status_create(NPURT_INTERNAL_ERROR, error.what());
  } catch (...) {
    return npurt_status_create(NPURT_INTERNAL_ERROR, "an exception of an unknown type");
  }
}

void* copy_for_caller(const void* data, size_t bytes) {
  auto* copy = static_cast<char*>(std::malloc(bytes + 1));
  if (copy == nullptr) throw std::bad_alloc();
  *std::copy_n(static_cast<const char*>(data), bytes, copy) = 0;
  return copy;
}

}  // namespace npurt::tasks

void npurt_tasks_free(void* memory) { std::free(memory); }
