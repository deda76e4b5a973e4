// Reads an ONNX model and lowers it to the core ops.
#pragma once

#include <functional>
#include <map>
#include <string>

#include "base/shared_bytes.h"
#include "graph/custom_op.h"
#include "graph/graph.h"

namespace npurt {

struct ImportOptions {
  // By input name. They replace open sizes, and must agree with the fixed ones.
  std::map<std::string, Shape> input_shapes;
  // Nodes of these ops are kept as they are, even where npurt or the model defines the op.
  std::vector<CustomOp> custom_ops;
  // Tensors of the main graph that stay among the values even if no output needs them. Other names are
  // ignored.
  std::vector<std::string> kept;
  // If not empty, it is given the path of each file of external data that was read.
  std::function<void(const std::string&)> on_data_file;
};

// The graph's weights may borrow from the mapped files, which they keep alive. One Error lists everything
// that blocks the import.
Graph import_onnx(const std::string& path, const ImportOptions& options = {});
// The same for a model in memory, which can have no external data. Messages call it `name`.
Graph import_onnx(SharedBytes model, const std::string& name, const ImportOptions& options = {});

}  // namespace npurt
