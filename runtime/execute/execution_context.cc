#include "runtime/execute/execution_context.h"

#include <algorithm>

#include "runtime/report/describe_step.h"

namespace npurt {
namespace {

double microseconds(std::chrono::steady_clock::duration time) {
  return std::chrono::duration<double, std::micro>(time).count();
}

}  // namespace

ExecutionContext::ExecutionContext(int threads, const Device* device) : pool(threads) {
  if (device != nullptr) link.emplace(*device, pool);
}

void ExecutionContext::copy_now(Location to, Location from, int64_t bytes) {
  if (to.on_device() || from.on_device()) return link->complete([&] { link->copy(to, from, bytes); });
  std::copy_n(from.address(), bytes, to.address());
}

void ExecutionContext::report_launch(const Variant& variant, const Shape& symbols, size_t first, size_t end,
                                     std::chrono::steady_clock::time_point start,
                                     FunctionRef<int64_t(size_t step)> flops) {
  const double each =
      microseconds(std::chrono::steady_clock::now() - start) / static_cast<double>(end - first);
  const auto launch = profile->empty() ? 0 : profile->back().launch + 1;
  const auto describing = std::chrono::steady_clock::now();
  for (size_t step = first; step < end; ++step) {
    KernelReport& report = profile->emplace_back(describe_step(variant, variant.plan.steps[step], &symbols));
    report.launch = launch;
    report.start_us = microseconds(start - profile_start) + each * static_cast<double>(step - first);
    report.duration_us = each;
    report.flops = flops(step);
  }
  // The time spent describing is no part of the run.
  profile_start += std::chrono::steady_clock::now() - describing;
}

}  // namespace npurt
