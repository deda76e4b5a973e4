// A depthwise convolution as the producer of a pointwise one. A band of rows of all its channels goes from
// one to the other in the cache.
#pragma once

#include "backends/cpu/kernels.h"

namespace npurt::cpu {

bool is_separable_pair(const Plan& plan, const Step& first, const Step& second);

// For the pointwise step of such a pair.
Bound bind_separable(const PreparedStep& step, const BindContext& context);

}  // namespace npurt::cpu
