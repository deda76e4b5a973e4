#include "runtime/c_api/boundary.h"

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <new>

#include "base/memory_budget.h"
#include "base/os/processor.h"
#include "base/stop_signal.h"
#include "base/thread_pool.h"

// The message follows it in the same block.
struct npurt_status {
  int32_t code;
  const char* message;
};

namespace npurt {
namespace {

static_assert(static_cast<int>(ErrorCode::kInvalidArgument) == NPURT_INVALID_ARGUMENT &&
              static_cast<int>(ErrorCode::kInvalidModel) == NPURT_INVALID_MODEL &&
              static_cast<int>(ErrorCode::kUnsupported) == NPURT_UNSUPPORTED &&
              static_cast<int>(ErrorCode::kIo) == NPURT_IO_ERROR &&
              static_cast<int>(ErrorCode::kOutOfMemory) == NPURT_OUT_OF_MEMORY &&
              static_cast<int>(ErrorCode::kInternal) == NPURT_INTERNAL_ERROR);

// Reporting it takes no memory. It is never written or freed.
npurt_status out_of_memory{NPURT_OUT_OF_MEMORY, "out of memory"};

npurt_status* make_status(int32_t code, const char* message) noexcept {
  const size_t length = std::strlen(message) + 1;
  void* block = std::malloc(sizeof(npurt_status) + length);
  if (block == nullptr) return &out_of_memory;
  char* copy = static_cast<char*>(block) + sizeof(npurt_status);
  std::copy_n(message, length, copy);
  return new (block) npurt_status{code, copy};
}

}  // namespace

npurt_status* guarded(FunctionRef<void()> body) noexcept {
  // A call from a callback is not part of the run that made the callback.
  const Current<MemoryBudget> no_budget(nullptr);
  const Current<const StopSignal> no_stop(nullptr);
  const Current<ParallelLoop> no_loop(nullptr);
  try {
    require_processor();
    body();
    return nullptr;
  } catch (const Error& error) {
    return make_status(static_cast<int32_t>(error.code()), error.what());
  } catch (const Stopped& stopped) {
    return make_status(stopped.by_deadline ? NPURT_DEADLINE_EXCEEDED : NPURT_CANCELLED, stopped.what());
  } catch (const std::bad_alloc&) {
    return &out_of_memory;
  } catch (const std::exception& error) {
    return make_status(NPURT_INTERNAL_ERROR, error.what());
  } catch (...) {
    return make_status(NPURT_INTERNAL_ERROR, "an exception of an unknown type");
  }
}

void check_index(size_t index, size_t count, const char* what) {
  if (index >= count)
    fail(ErrorCode::kInvalidArgument, "there is no {} {}: the model has {}", what, index, count);
}

const npurt_tensor& read_struct(const npurt_tensor* tensor, const char* name) {
  check_struct(non_null(tensor, name), sizeof *tensor, name);
  return *tensor;
}

}  // namespace npurt

npurt_status* npurt_status_create(int32_t code, const char* message) {
  return code == NPURT_OK ? nullptr : npurt::make_status(code, message != nullptr ? message : "");
}

int32_t npurt_status_code(const npurt_status* status) { return status == nullptr ? NPURT_OK : status->code; }

const char* npurt_status_message(const npurt_status* status) {
  return status == nullptr ? "" : status->message;
}

void npurt_status_free(npurt_status* status) {
  if (status != &npurt::out_of_memory) std::free(status);
}
