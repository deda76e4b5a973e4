// A fused group of elementwise, broadcast and reduce ops: chooses the tiles, and shares them among threads.
#pragma once

#include "backends/cpu/kernels.h"

namespace npurt::cpu {

Bound bind_vector(const PreparedStep& step, const BindContext& context);

}  // namespace npurt::cpu
