// Shows people where a run's time went.
#pragma once

#include <string>
#include <vector>

#include "runtime/report/step_report.h"

namespace npurt {

// The slowest steps and patterns, the totals beside `run_us`, which is a run's time without a profile, and
// then each step in the order that they ran.
std::string profile_table(const std::vector<KernelReport>& kernels, double run_us);

}  // namespace npurt
