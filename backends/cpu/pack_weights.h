// The layouts that a converted model's weights are stored in.
#pragma once

#include "base/thread_pool.h"
#include "graph/graph.h"

namespace npurt {

// pack_weights_for() the CPU, whose kernels name the same layouts on every processor.
void pack_weights(Graph& graph, ThreadPool* pool = nullptr);

}  // namespace npurt
