// A loaded model: the graph, planned for one device. It is immutable, and sessions on any threads share it.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "backends/precision.h"
#include "base/log.h"
#include "runtime/state_ports.h"

namespace npurt {

class Fingerprint;
class Program;

struct ModelOptions {
  std::string device = "cpu";  // Or "reference", "cuda" or another device library's name.
  bool fusion = true;
  bool strict = false;  // Refuse a model with an op that would run on another device.
  Precision precision = Precision::kF32;
  Log log;
  std::string state;  // As for parse_ties(). Unless it is empty, it replaces the file's ties.
};

class Model {
 public:
  // `graph` is well formed and its nodes are complete; its values need not be inferred.
  Model(Graph graph, const ModelOptions& options, std::vector<Tie> ties = {});
  ~Model();

  // Its inputs and its outputs each start with the states.
  const Graph& graph() const;
  // The ports that are not tied.
  const std::vector<Port>& inputs() const { return inputs_; }
  const std::vector<Port>& outputs() const { return outputs_; }
  const std::vector<StatePort>& states() const { return states_; }
  // 0 without states.
  uint64_t fingerprint() const;
  const Program& program() const { return *program_; }

 private:
  std::unique_ptr<const Program> program_;
  std::vector<Port> inputs_;
  std::vector<Port> outputs_;
  std::vector<StatePort> states_;
  std::unique_ptr<const Fingerprint> fingerprint_;
};

}  // namespace npurt
