// Puts a step into words.
#pragma once

#include "runtime/plans/planner.h"
#include "runtime/report/step_report.h"

namespace npurt {

// With `symbols`, sizes are numbers and the bytes moved are counted.
KernelReport describe_step(const Variant& variant, const Step& step, const Shape* symbols);

}  // namespace npurt
