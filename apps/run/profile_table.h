// Shows people where a run's time went.
#pragma once

#include <string>
#include <vector>

#include "runtime/report/step_report.h"

namespace npurt {

// A row for each kernel in the order that they ran, then the totals for each kind of kernel.
std::string profile_table(const std::vector<KernelReport>& kernels);

}  // namespace npurt
