// The kernels on 8-bit integers: which nodes they take, and how they bind.
#pragma once

#include "backends/cpu/kernels.h"

namespace npurt::cpu {

// IntegerMatMul, and a QuantMatMul of int8 without groups along the depth.
bool takes_byte_matmul(const Graph& graph, const Node& node);
Bound bind_byte_matmul(const PreparedStep& step, const BindContext& context);

bool takes_byte_conv(const Graph& graph, const Node& node);
Bound bind_byte_conv(const PreparedStep& step, const BindContext& context);

// MaxPool.
bool takes_byte_pool(const Graph& graph, const Node& node);
Bound bind_byte_pool(const PreparedStep& step, const BindContext& context);

}  // namespace npurt::cpu
