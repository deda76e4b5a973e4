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

// Rewrites the graph, packs its weights and plans it, as loading an ONNX file does. Call it with the GIL,
// which it releases meanwhile. Constants without an owner are read in place until then, and not after.
ModelHandle model_from_graph(Graph graph, const npu::Options& options);

}  // namespace npurt::python
