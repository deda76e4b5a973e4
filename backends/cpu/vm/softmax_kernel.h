// A kernel whose bytecode is just a softmax or its logarithm, along dense rows, needs no interpreter. It sums
// the weights as it computes them, and scales them in place.
#pragma once

#include "backends/cpu/kernels.h"

namespace npurt::cpu {

// Null for any other bytecode.
Bound bind_softmax(const Schedule& schedule, const BindContext& context);

}  // namespace npurt::cpu
