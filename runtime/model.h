// A loaded model: the graph, planned for one device. It is immutable, and sessions on any threads share it.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "backends/precision.h"
#include "base/log.h"
#include "graph/custom_op.h"
#include "runtime/file/model_file.h"
#include "runtime/state/state_ports.h"

namespace npurt {

class Fingerprint;
class Planner;

struct ModelOptions {
  std::string device = "cpu";  // Or "reference", "cuda" or another device library's name.
  bool fusion = true;
  bool strict = false;  // Refuse a model with an op that would run on another device.
  Precision precision = Precision::kF32;
  Log log;
  std::string state;  // As for parse_ties(). Unless it is empty, it replaces the file's ties.
  std::vector<CustomOp> custom_ops;
  bool verify = true;            // The checksums of a .fb file's weights.
  int threads = 0;               // For loading; 0 takes all.
  std::vector<std::string> fed;  // These two are as in ImportOptions.
  std::string cache_type;

  bool stores_float16() const { return precision == Precision::kF16 && device != "cpu"; }
};

class Model {
 public:
  Model(ModelFile file, const ModelOptions& options);
  // `graph` is well formed and its nodes are complete; its values need not be inferred.
  Model(Graph graph, const ModelOptions& options, std::vector<Tie> ties = {})
      : Model(ModelFile{.graph = std::move(graph), .ties = std::move(ties)}, options) {}
  ~Model();

  // Its inputs and its outputs each start with the states.
  const Graph& graph() const;
  // As the constructor got them, so that they can be saved. The ties are those in force.
  const Graph& source_graph() const { return source_ ? *source_ : graph(); }
  const std::vector<Tie>& ties() const { return ties_; }
  // The ports that are not tied. The optional inputs come after the required ones.
  const std::vector<Port>& inputs() const { return inputs_; }
  const std::vector<Port>& outputs() const { return outputs_; }
  const std::vector<StatePort>& states() const { return states_; }
  size_t required_input_count() const { return inputs_.size() - optional_.defaults.size(); }
  const OptionalInputs& optional_inputs() const { return optional_; }
  // Null for a required input.
  const Tensor* default_of(size_t input) const {
    return input < required_input_count() ? nullptr : &optional_.defaults[input - required_input_count()];
  }
  // Says how to feed an input of that name that has been folded, and does nothing for any other name.
  void refuse_folded_input(std::string_view name) const;
  const Metadata& metadata() const { return metadata_; }
  // 0 without states.
  uint64_t fingerprint() const;
  const Planner& planner() const { return *planner_; }
  // Whether it is on a device that a parent process opened. It can then be neither run nor destroyed.
  bool is_stranded() const;
  // Throws where the file that holds its weights has changed. It comes before any work that reads them.
  void check_file() const;
  // Empty unless it was loaded from a .fb file whose weights were not verified.
  const SharedBytes& unverified_file() const { return unverified_; }

 private:
  std::shared_ptr<const FileWatch> watch_;
  SharedBytes unverified_;
  Metadata metadata_;
  OptionalInputs optional_;
  std::unique_ptr<const Graph> source_;  // Null where the planner has the same graph.
  std::vector<Tie> ties_;
  CustomBindings custom_;
  std::unique_ptr<const Planner> planner_;
  std::vector<Port> inputs_;
  std::vector<Port> outputs_;
  std::vector<StatePort> states_;
  std::unique_ptr<const Fingerprint> fingerprint_;
  int process_;
};

}  // namespace npurt
