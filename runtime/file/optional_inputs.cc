#include "runtime/file/optional_inputs.h"

#include "base/error.h"

namespace npurt {

Graph with_defaults_as_constants(Graph graph, std::span<const Tensor> defaults) {
  const size_t required = graph.inputs.size() - defaults.size();
  for (size_t i = 0; i < defaults.size(); ++i) {
    graph.values[graph.inputs[required + i].value].constant =
        std::make_shared<const StoredTensor>(as_stored(defaults[i]));
  }
  graph.inputs.resize(required);
  return graph;
}

std::vector<Tensor> open_optional_inputs(Graph& graph, std::vector<Port> ports) {
  std::vector<Tensor> defaults;
  for (Port& port : ports) {
    if (port.value < 0 || port.value >= std::ssize(graph.values) || !graph.values[port.value].constant)
      fail(ErrorCode::kInvalidModel, "the optional input '{}' has no default value of its own", port.name);
    std::shared_ptr<const StoredTensor>& constant = graph.values[port.value].constant;
    const StorageDesc& desc = constant->desc;
    if (!is_plain(desc) || desc.dtype != port.dtype || !admits(port, desc.base_sizes)) {
      fail(ErrorCode::kInvalidModel, "the default value of '{}' is not a plain {}", port.name,
           port_type_text(port));
    }
    defaults.push_back(to_plain(*constant));
    constant.reset();
    graph.inputs.push_back(std::move(port));
  }
  return defaults;
}

void refuse_optional_states(const Graph& graph, std::span<const Tie> ties, size_t optional_count) {
  for (const Tie& tie : ties) {
    if (tie.input < graph.inputs.size() - optional_count) continue;
    fail(ErrorCode::kInvalidArgument,
         "the input '{}' has a default value, so it cannot be a state; remove its initializer from the model",
         graph.inputs[tie.input].name);
  }
}

}  // namespace npurt
