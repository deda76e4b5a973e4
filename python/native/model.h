// The model behind npurt.Model.
#pragma once

#include <memory>

#include "graph/graph.h"
#include "python/native/bindings.h"
#include "runtime/include/npurt.hpp"

namespace npurt::python {

// _native.Model in Python, as npu::Options is _native.Options.
struct ModelHandle {
  std::shared_ptr<npurt_model> handle;
};

// As load_graph(). Call it with the GIL, which it releases meanwhile.
ModelHandle model_from_graph(Graph graph, const npu::Options& options);

}  // namespace npurt::python
