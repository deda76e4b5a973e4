// A step of bytecode alone that the passes of match_requantization.h can run, as a squeeze-and-excitation's
// product is.
#pragma once

#include "backends/cpu/kernels.h"

namespace npurt::cpu {

// The step's schedule has such passes. Where its operands do not lie in runs of 16, the VM runs it.
Bound bind_requantizing(const PreparedStep& step, const BindContext& context);

}  // namespace npurt::cpu
