// 3x3 convolution of 8-bit images with a quarter of the multiplications, and the direct sums' bits. Filters
// are transformed as they are needed, so the weights stay in the mapped file.
#pragma once

#include "backends/cpu/kernels.h"

namespace npurt::cpu {

// Null unless it suits the QuantConv, and is expected to be quicker.
Bound bind_int8_winograd(const PreparedStep& step, const BindContext& context);

}  // namespace npurt::cpu
