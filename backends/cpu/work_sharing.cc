#include "backends/cpu/work_sharing.h"

#include "base/thread_pool.h"

namespace npurt::cpu {
namespace {

// One thread takes tasks too, because a run can be stopped only between them.
Cut tasks_of(const RunContext& context, int64_t units, Workload work) {
  return work.cut(units, context.pool == nullptr ? 1 : context.pool->size());
}

}  // namespace

void share_ranges(const RunContext& context, int64_t units, Workload work,
                  FunctionRef<void(Range, std::byte*)> body) {
  if (work.is_serial()) return body({0, units}, context.scratch);
  const Cut tasks = tasks_of(context, units, work);
  context.parallel(tasks.blocks, [&](int64_t task, std::byte* scratch) { body(tasks.range(task), scratch); });
}

void share(const RunContext& context, int64_t units, Workload work,
           FunctionRef<void(int64_t, std::byte*)> body) {
  if (tasks_of(context, units, work).blocks >= units) return context.parallel(units, body);
  share_ranges(context, units, work, [&](Range range, std::byte* scratch) {
    for (int64_t unit = range.begin; unit < range.end; ++unit) body(unit, scratch);
  });
}

}  // namespace npurt::cpu
