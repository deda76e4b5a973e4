#include "importers/onnx/description.h"

#include <algorithm>

#include "base/error.h"
#include "graph/infer.h"

namespace npurt::onnx {
namespace {

bool lacks_name(const DeclaredDim& dim) { return dim.size < 0 && (dim.name.empty() || dim.name == "?"); }

bool has_unnamed_size(const Port& port) { return port.dims && std::ranges::any_of(*port.dims, lacks_name); }

// Inference keeps the sizes of two inputs apart even where they have one name, so what they broadcast to has
// none. This takes the names at their word, which will do for a description.
void name_after_inputs(Graph& graph) try {
  Graph trusting = graph;
  ShapeEnv env(ShapeEnv::Mode::kProve);
  std::map<std::string_view, Dim> symbols;
  for (const Port& input : graph.inputs) {
    std::optional<Dims>& dims = trusting.values[input.value].dims = declared_dims(input, env);
    for (size_t axis = 0; dims && axis < dims->size(); ++axis) {
      const DeclaredDim& dim = (*input.dims)[axis];
      if (dim.size < 0 && !lacks_name(dim))
        (*dims)[axis] = symbols.emplace(dim.name, (*dims)[axis]).first->second;
    }
  }
  for (Node& node : trusting.nodes) infer_node(trusting, node, env);
  for (Port& output : graph.outputs) {
    const std::optional<Dims>& dims = trusting.values[output.value].dims;
    if (!dims || !output.dims || dims->size() != output.dims->size()) continue;
    for (size_t axis = 0; axis < dims->size(); ++axis) {
      const std::optional<int> symbol = (*dims)[axis].as_symbol();
      DeclaredDim& dim = (*output.dims)[axis];
      if (symbol && lacks_name(dim) && env.names()[*symbol] != "?") dim.name = env.names()[*symbol];
    }
  }
} catch (const Error&) {
  // The names contradict the ops, so they tell nothing.
}

// Where inference left a size open and unnamed, the model's own name for it describes it better.
void name_as_declared(const ValueInfoProto& info, Port& port) {
  if (!port.dims) return;
  const bool comparable = info.dims && info.dims->size() == port.dims->size();
  for (size_t axis = 0; axis < port.dims->size(); ++axis) {
    DeclaredDim& dim = (*port.dims)[axis];
    if (lacks_name(dim)) dim.name = comparable ? (*info.dims)[axis].name : "";
  }
}

bool says_more(const std::vector<DeclaredDim>& declared, const Port& port) {
  if (!port.dims) return true;
  const auto adds_nothing = [](const DeclaredDim& own, const DeclaredDim& inferred) {
    return inferred.size >= 0 || (own.size < 0 && (own.name.empty() || own.name == inferred.name));
  };
  return declared.size() == port.dims->size() && !std::ranges::equal(declared, *port.dims, adds_nothing);
}

}  // namespace

Metadata model_metadata(const ModelProto& model) {
  Metadata metadata;
  for (const auto& [key, text] : model.properties) {
    // Readers act on these, and rely on their form.
    if (!key.starts_with("npurt.onnx.") && !key.starts_with(form_key(""))) metadata.emplace(key, text);
  }
  const auto add = [&](const char* field, std::string_view text) {
    if (!text.empty()) metadata[std::string("npurt.onnx.") + field] = text;
  };
  add("producer_name", model.producer_name);
  add("producer_version", model.producer_version);
  add("domain", model.domain);
  add("description", model.description);
  if (model.version) add("version", std::to_string(*model.version));
  if (model.graph) {
    add("graph_name", model.graph->name);
    add("graph_description", model.graph->description);
  }
  return metadata;
}

void describe_outputs(std::span<const ValueInfoProto> declared, Graph& graph, Metadata& metadata) {
  for (size_t i = 0; i < declared.size(); ++i) name_as_declared(declared[i], graph.outputs[i]);
  if (std::ranges::any_of(graph.outputs, has_unnamed_size)) name_after_inputs(graph);
  for (size_t i = 0; i < declared.size(); ++i) {
    const std::optional<std::vector<DeclaredDim>>& dims = declared[i].dims;
    if (dims && says_more(*dims, graph.outputs[i]))
      metadata["npurt.onnx.shape." + graph.outputs[i].name] = sizes_json(*dims);
  }
}

}  // namespace npurt::onnx
