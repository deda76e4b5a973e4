#include "backends/backend.h"

#include "backends/cpu/cpu_backend.h"
#include "backends/reference/reference_backend.h"
#include "base/error.h"

namespace npurt {

void RunContext::parallel(int64_t tasks, FunctionRef<void(int64_t, std::byte*)> body) const {
  if (pool == nullptr) {
    for (int64_t task = 0; task < tasks; ++task) body(task, scratch);
  } else {
    pool->run(tasks, [&](int64_t task, int worker) { body(task, scratch + worker * scratch_stride); });
  }
}

std::unique_ptr<Backend> make_backend(std::string_view device) {
  if (device == "cpu") return std::make_unique<cpu::CpuBackend>(default_isa());
  if (device == "reference") return std::make_unique<ReferenceBackend>();
  fail(ErrorCode::kUnsupported, "there is no device '{}' in this build; it has cpu and reference", device);
}

}  // namespace npurt
