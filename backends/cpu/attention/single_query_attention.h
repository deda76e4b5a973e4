// Attention for one query, as in decoding. It packs nothing, and reads each key and value once for all the
// query heads that share it.
#pragma once

#include "backends/cpu/kernels.h"

namespace npurt::cpu {

// Null where the sizes or strides do not suit it.
Bound bind_single_query_attention(const PreparedStep& step, const BindContext& context, const Shape& output);

}  // namespace npurt::cpu
