// Which of a plan's open sizes each step depends on, so that new sizes bind again only the steps they touch.
#pragma once

#include <vector>

#include "fusion/plan.h"

namespace npurt {

struct StepSizes {
  Dims sizes;                             // Each differs from the others, and none is constant.
  std::vector<std::vector<int>> of_step;  // Indices in `sizes`.
};

// It lists all that a kernel may evaluate when it binds: the sizes and accesses of the step's operands, its
// node's parameters, and its bytecode's axes and addresses.
StepSizes list_step_sizes(const Plan& plan);

}  // namespace npurt
