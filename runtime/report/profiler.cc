#include "runtime/report/profiler.h"

#include <map>
#include <utility>

#include "runtime/report/describe_step.h"

namespace npurt {

void Profiler::enter(std::shared_ptr<const Variant> variant, const Shape& symbols) {
  visits_.push_back({std::move(variant), symbols});
}

void Profiler::add_launch(size_t first, size_t end, Clock::time_point start,
                          FunctionRef<const BoundKernel*(size_t)> kernel_of) {
  const Clock::duration each = (Clock::now() - start) / static_cast<int64_t>(end - first);
  const int launch = steps_.empty() ? 0 : steps_.back().launch + 1;
  for (size_t step = first; step < end; ++step, start += each) {
    const BoundKernel* kernel = kernel_of(step);
    steps_.push_back({visits_.size() - 1, step, launch, start - start_, each,
                      kernel != nullptr ? kernel->flops : 0, kernel != nullptr ? kernel->micro_kernel : ""});
  }
}

std::vector<KernelReport> Profiler::reports() const {
  using Microseconds = std::chrono::duration<double, std::micro>;
  std::vector<KernelReport> all;
  std::map<const Variant*, int> plans;
  for (const Timed& timed : steps_) {
    const Visit& visit = visits_[timed.visit];
    KernelReport& report = all.emplace_back(
        describe_step(*visit.variant, visit.variant->plan.steps[timed.step], &visit.symbols));
    report.plan = plans.try_emplace(visit.variant.get(), static_cast<int>(plans.size())).first->second;
    report.step = timed.step;
    report.launch = timed.launch;
    report.start_us = Microseconds(timed.start).count();
    report.duration_us = Microseconds(timed.duration).count();
    report.flops = timed.flops;
    report.micro_kernel = timed.micro_kernel;
  }
  return all;
}

}  // namespace npurt
