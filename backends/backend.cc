#include "backends/backend.h"

#include "base/stop_signal.h"

namespace npurt {

void RunContext::parallel(int64_t tasks, FunctionRef<void(int64_t, std::byte*)> body) const {
  if (pool == nullptr) {
    const StopSignal& stop = current_stop_signal();
    for (int64_t task = 0; task < tasks; ++task) {
      stop.poll();
      body(task, scratch);
    }
  } else {
    pool->run(tasks, [&](int64_t task, int worker) { body(task, scratch + worker * scratch_stride); });
  }
}

}  // namespace npurt
