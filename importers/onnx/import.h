// Reads an ONNX model and lowers it to the core ops.
#pragma once

#include <map>
#include <string>

#include "graph/graph.h"

namespace npurt {

struct ImportOptions {
  // By input name. They replace open sizes, and must agree with the fixed ones.
  std::map<std::string, Shape> input_shapes;
};

// The graph's weights may borrow from the mapped files, which they keep alive. One Error lists everything
// that blocks the import.
Graph import_onnx(const std::string& path, const ImportOptions& options = {});

}  // namespace npurt
