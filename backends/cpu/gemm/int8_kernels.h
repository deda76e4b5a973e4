// The kernels on 8-bit integers: which nodes they take, and how they bind.
#pragma once

#include "backends/cpu/kernels.h"

namespace npurt::cpu {

// IntegerMatMul, and a QuantMatMul of int8 without groups along the depth.
bool takes_int8_matmul(const Graph& graph, const Node& node);
Bound bind_int8_matmul(const PreparedStep& step, const BindContext& context);

bool takes_int8_conv(const Graph& graph, const Node& node);
Bound bind_int8_conv(const PreparedStep& step, const BindContext& context);

// MaxPool.
bool takes_int8_pool(const Graph& graph, const Node& node);
Bound bind_int8_pool(const PreparedStep& step, const BindContext& context);

}  // namespace npurt::cpu
