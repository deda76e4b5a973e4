// A loaded model: the graph, planned for one device. It is immutable, and sessions on any threads share it.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "backends/precision.h"
#include "base/log.h"
#include "graph/graph.h"

namespace npurt {

class Program;

struct ModelOptions {
  std::string device = "cpu";  // Or "reference", "cuda" or another device library's name.
  bool fusion = true;
  bool strict = false;  // Refuse a model with an op that would run on another device.
  Precision precision = Precision::kF32;
  Log log;
};

class Model {
 public:
  // `graph` is well formed and its nodes are complete; its values need not be inferred.
  Model(Graph graph, const ModelOptions& options);
  ~Model();

  const Graph& graph() const;
  const std::vector<Port>& inputs() const { return graph().inputs; }
  const std::vector<Port>& outputs() const { return graph().outputs; }
  const Program& program() const { return *program_; }

 private:
  std::unique_ptr<const Program> program_;
};

}  // namespace npurt
