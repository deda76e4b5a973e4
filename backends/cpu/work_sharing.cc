#include "backends/cpu/work_sharing.h"

#include "base/thread_pool.h"

namespace npurt::cpu {

void share(const RunContext& context, int64_t units, Workload work,
           FunctionRef<void(int64_t, std::byte*)> body) {
  // One thread takes tasks too, because a run can be stopped only between them.
  const int threads = context.pool == nullptr ? 1 : context.pool->size();
  const int64_t wanted = work.is_serial() ? 1 : round_up(work.tasks, threads);
  if (wanted >= units) return context.parallel(units, body);
  const Cut tasks = Cut::into(units, wanted);
  context.parallel(tasks.blocks, [&](int64_t task, std::byte* scratch) {
    for (int64_t unit = tasks.first(task), end = tasks.first(task + 1); unit < end; ++unit)
      body(unit, scratch);
  });
}

}  // namespace npurt::cpu
