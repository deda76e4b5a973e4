// A stand-alone change of layout, through the format manager.
#pragma once

#include "backends/cpu/kernels.h"

namespace npurt::cpu {

Bound bind_convert(const PreparedStep& step, const BindContext& context);

}  // namespace npurt::cpu
