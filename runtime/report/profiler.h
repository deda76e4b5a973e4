// Times the launches of one run. It only takes notes meanwhile: describing a step would push its neighbours'
// data out of the cache, and let the other threads fall asleep.
#pragma once

#include <chrono>
#include <memory>
#include <string_view>
#include <vector>

#include "backends/backend.h"
#include "base/function_ref.h"
#include "runtime/plans/variant.h"
#include "runtime/report/step_report.h"

namespace npurt {

class Profiler {
 public:
  using Clock = std::chrono::steady_clock;

  // Until the next call, launches are of this variant and on these sizes.
  void enter(std::shared_ptr<const Variant> variant, const Shape& symbols);
  // The steps [first, end) began at `start`, and have just ended. A step may have no kernel.
  void add_launch(size_t first, size_t end, Clock::time_point start,
                  FunctionRef<const BoundKernel*(size_t step)> kernel_of);

  std::vector<KernelReport> reports() const;

 private:
  struct Visit {
    std::shared_ptr<const Variant> variant;
    Shape symbols;
  };
  struct Timed {
    size_t visit;
    size_t step;
    int launch;
    Clock::duration start;
    Clock::duration duration;
    int64_t flops;
    std::string_view micro_kernel;
  };

  Clock::time_point start_ = Clock::now();
  std::vector<Visit> visits_;
  std::vector<Timed> steps_;
};

}  // namespace npurt
