// Rotary embedding in every mode, on any strides.
#pragma once

#include "backends/cpu/kernels.h"

namespace npurt::cpu {

Bound bind_rotary(const PreparedStep& step, const BindContext& context);

}  // namespace npurt::cpu
