#include "importers/onnx/import.h"

#include <algorithm>
#include <unordered_set>

#include "importers/model_inputs.h"
#include "importers/onnx/scope.h"

namespace npurt {
namespace onnx {
namespace {

void require_tensor(const ValueInfoProto& info) {
  if (info.kind.empty() || info.kind == "tensor") return;
  fail(ErrorCode::kUnsupported, "it is a {} value, and only tensors are supported; export tensors instead",
       info.kind);
}

ValueId add_input(const ValueInfoProto& info, const ImportOptions& options, GraphBuilder& builder) {
  require_tensor(info);
  return add_model_input(builder, {std::string(info.name), kNoValue, to_dtype(info.type), info.dims},
                         options);
}

// Older exporters list the weights among the inputs; they become constants.
void add_inputs(const GraphProto& graph, const ImportOptions& options, Scope& scope) {
  std::unordered_set<std::string_view> weights;
  for (const TensorProto& tensor : graph.initializers) weights.insert(tensor.name);
  for (const SparseTensorProto& tensor : graph.sparse_initializers) weights.insert(tensor.values.name);
  std::vector<std::string> names;
  for (const ValueInfoProto& info : graph.inputs) {
    if (!weights.contains(info.name)) names.emplace_back(info.name);
  }
  check_input_names(names, options);
  for (const ValueInfoProto& info : graph.inputs) {
    if (weights.contains(info.name)) continue;
    scope.define(info.name, {Operand::Kind::kBlocked});
    scope.state().attempt("inputs", info.name, [&] {
      scope.define(info.name, Operand::of(add_input(info, options, scope.draft().builder())));
    });
  }
}

// Where inference left an output's size open and unnamed, the model's own name for it describes it better.
void describe_output(const ValueInfoProto& info, Port& port) {
  if (!port.dims) return;
  const bool comparable = info.dims && info.dims->size() == port.dims->size();
  for (size_t axis = 0; axis < port.dims->size(); ++axis) {
    DeclaredDim& dim = (*port.dims)[axis];
    if (dim.size < 0 && (dim.name.empty() || dim.name == "?"))
      dim.name = comparable ? (*info.dims)[axis].name : "";
  }
}

void add_output(const ValueInfoProto& info, const Operand& operand, Draft& draft) {
  const DType dtype = draft.graph().dtype(operand.tensor());
  if (info.type != 0 && to_dtype(info.type) != dtype) {
    fail(ErrorCode::kInvalidModel, "it is declared as {}, but computed as {}",
         dtype_name(to_dtype(info.type)), dtype_name(dtype));
  }
  draft.builder().output(std::string(info.name), operand.tensor());
  describe_output(info, draft.graph().outputs.back());
}

// As further outputs, which is what keeps a node from being skipped or removed.
void add_kept(GraphProto& graph, const std::vector<std::string>& names) {
  for (const std::string& name : names) {
    const auto writes = [&](const NodeProto& node) { return std::ranges::count(node.outputs, name) > 0; };
    if (name.empty()) continue;
    if (std::ranges::any_of(graph.nodes, writes) ||
        std::ranges::count(graph.initializers, name, &TensorProto::name) > 0)
      graph.outputs.push_back({name});
  }
}

Graph import_model(TensorReader& file, const ImportOptions& options) {
  if (file.message().starts_with("version https://git-lfs")) {
    fail(ErrorCode::kInvalidModel, "it is a Git LFS pointer; fetch the model with 'git lfs pull'");
  }
  ModelProto model = parse_model(file.message());
  if (!model.graph || model.opsets.empty()) {
    fail(ErrorCode::kInvalidModel, "it has no {}: the file is cut short, or is no ONNX model",
         model.graph ? "opset" : "graph");
  }
  GraphProto& graph = *model.graph;
  if (graph.outputs.empty()) fail(ErrorCode::kInvalidModel, "it has no outputs");
  const size_t own_outputs = graph.outputs.size();
  add_kept(graph, options.kept);

  ImportState state(model, file);
  state.custom_ops = options.custom_ops;
  Draft draft;
  Scope scope(state, draft);
  add_inputs(graph, options, scope);
  std::vector<Operand> outputs;
  state.attempt("the graph", "main", [&] { outputs = scope.lower(graph); });
  for (size_t i = 0; i < graph.outputs.size(); ++i) {
    state.attempt("outputs", graph.outputs[i].name, [&] {
      require_tensor(graph.outputs[i]);
      if (!outputs.empty()) add_output(graph.outputs[i], outputs[i], draft);
    });
  }
  if (!state.blockers.empty()) report_blockers(state.blockers);
  draft.settle();
  draft.graph().outputs.resize(own_outputs);
  return std::move(draft.graph());
}

Graph import_named(TensorReader file, const std::string& name, const ImportOptions& options) {
  try {
    Graph graph = import_model(file, options);
    if (options.on_data_file) std::ranges::for_each(file.data_paths(), options.on_data_file);
    return graph;
  } catch (const Error& error) {
    fail(error.code(), "cannot import '{}': {}", name, error.what());
  }
}

}  // namespace
}  // namespace onnx

Graph import_onnx(const std::string& path, const ImportOptions& options) {
  return onnx::import_named(onnx::TensorReader(path), path, options);
}

Graph import_onnx(SharedBytes model, const std::string& name, const ImportOptions& options) {
  return onnx::import_named(onnx::TensorReader(std::move(model)), name, options);
}

}  // namespace npurt
