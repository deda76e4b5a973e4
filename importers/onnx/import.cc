#include "importers/onnx/import.h"

#include <algorithm>
#include <optional>
#include <unordered_set>
#include <utility>

#include "importers/model_inputs.h"
#include "importers/onnx/description.h"
#include "importers/onnx/input_defaults.h"
#include "importers/onnx/ml/text_labels.h"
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

// The required inputs, and then the `optional` ones. Any other that has an initializer is that constant.
void add_inputs(const GraphProto& graph, std::span<const InputDefault> optional, const ImportOptions& options,
                Scope& scope) {
  std::unordered_set<std::string_view> weights;
  for (const TensorProto& tensor : graph.initializers) weights.insert(tensor.name);
  for (const SparseTensorProto& tensor : graph.sparse_initializers) weights.insert(tensor.values.name);
  std::vector<const ValueInfoProto*> inputs;
  for (const ValueInfoProto& info : graph.inputs) {
    if (!weights.contains(info.name)) inputs.push_back(&info);
  }
  for (const InputDefault& entry : optional) inputs.push_back(entry.input);
  std::vector<std::string> names;
  for (const ValueInfoProto* info : inputs) names.emplace_back(info->name);
  check_input_names(names, options);
  for (const ValueInfoProto* info : inputs) {
    scope.define(info->name, {Operand::Kind::kBlocked});
    scope.state().attempt("inputs", info->name, [&] {
      scope.define(info->name, Operand::of(add_input(*info, options, scope.draft().builder())));
    });
  }
}

// A copy, as the file may change once the model is loaded.
Tensor read_default(TensorReader& file, const TensorProto& proto, const Port& input) {
  const Tensor value = file.read(proto);
  if (!admits(input, value.shape)) {
    fail(ErrorCode::kInvalidArgument, "the default value of '{}' is {}, and does not fit {}", input.name,
         shape_text(value.shape), port_type_text(input));
  }
  return Tensor::copy_of(value.dtype, value.shape, value.bytes());
}

// With `has_form`, a lowering has made a tensor of numbers stand for what the model declares.
void add_output(const ValueInfoProto& info, const Operand& operand, bool has_form, Draft& draft) {
  const DType dtype = draft.graph().dtype(operand.tensor());
  if (!has_form && info.type != 0 && to_dtype(info.type) != dtype) {
    fail(ErrorCode::kInvalidModel, "it is declared as {}, but computed as {}",
         dtype_name(to_dtype(info.type)), dtype_name(dtype));
  }
  draft.builder().output(std::string(info.name), operand.tensor());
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

// Lowerings label any tensor, but only an output's labels can be asked for.
void add_lowerings_metadata(Metadata added, const Graph& graph, Metadata& metadata) {
  const std::string prefixes[] = {labels_key(""), form_key("")};
  std::unordered_set<std::string_view> outputs;
  for (const Port& port : graph.outputs) outputs.insert(port.name);
  for (auto& entry : added) {
    const std::string_view key = entry.first;
    const auto is_of_other_tensor = [&](const std::string& prefix) {
      return key.starts_with(prefix) && !outputs.contains(key.substr(prefix.size()));
    };
    if (std::ranges::none_of(prefixes, is_of_other_tensor)) metadata[entry.first] = std::move(entry.second);
  }
}

// The outputs after the first `own_outputs` are from add_kept().
ImportedModel lower_model(const ModelProto& model, const TextLabels& labels, size_t own_outputs,
                          std::span<const InputDefault> optional, TensorReader& file,
                          const ImportOptions& options) {
  const GraphProto& graph = *model.graph;
  ImportState state(model, file);
  state.custom_ops = options.custom_ops;
  state.metadata = labels.metadata;
  state.blockers = labels.blockers;
  Draft draft;
  Scope scope(state, draft);
  add_inputs(graph, optional, options, scope);
  std::vector<Operand> outputs;
  state.attempt("the graph", "main", [&] { outputs = scope.lower(graph); });
  for (size_t i = 0; i < graph.outputs.size(); ++i) {
    const ValueInfoProto& info = graph.outputs[i];
    state.attempt("outputs", info.name, [&] {
      const bool has_form = state.metadata.contains(form_key(info.name));
      if (!has_form) require_tensor(info);
      if (!outputs.empty()) add_output(info, outputs[i], has_form, draft);
    });
  }
  if (!state.blockers.empty()) report_blockers(state.blockers);
  draft.settle();

  ImportedModel imported{.graph = std::move(draft.graph()), .metadata = model_metadata(model)};
  imported.graph.outputs.resize(own_outputs);
  describe_outputs(std::span(graph.outputs).first(own_outputs), imported.graph, imported.metadata);
  add_lowerings_metadata(std::move(state.metadata), imported.graph, imported.metadata);
  const std::span<const Port> ports = std::span(imported.graph.inputs).last(optional.size());
  for (size_t i = 0; i < optional.size(); ++i)
    imported.optional.defaults.push_back(read_default(file, *optional[i].value, ports[i]));
  return imported;
}

// How many outputs have an open rank, and how many sizes of the others are open.
std::pair<int, int> open_output_sizes(const Graph& graph) {
  std::pair<int, int> open;
  for (const Port& output : graph.outputs) {
    if (!output.dims) {
      ++open.first;
      continue;
    }
    for (const DeclaredDim& dim : *output.dims) open.second += dim.size < 0 ? 1 : 0;
  }
  return open;
}

ImportedModel import_model(TensorReader& file, const ImportOptions& options) {
  ModelProto model = parse_model(file.message());
  if (!model.graph || model.opsets.empty()) {
    fail(ErrorCode::kInvalidModel, "it has no {}: the file is cut short, or is no ONNX model",
         model.graph ? "opset" : "graph");
  }
  GraphProto& graph = *model.graph;
  if (graph.outputs.empty()) fail(ErrorCode::kInvalidModel, "it has no outputs");
  const size_t own_outputs = graph.outputs.size();
  add_kept(graph, options.kept);
  const TextLabels labels = replace_text_labels(graph);

  const std::vector<InputDefault> defaults = find_input_defaults(model);
  const std::unordered_set<std::string_view> asked(options.fed.begin(), options.fed.end());
  std::vector<InputDefault> fed;
  std::vector<Port> folded;
  for (const InputDefault& entry : defaults) {
    const ValueInfoProto& info = *entry.input;
    if (asked.contains(info.name)) {
      fed.push_back(entry);
    } else {
      folded.push_back({std::string(info.name), kNoValue, to_dtype(info.type), info.dims});
    }
  }
  const auto lower = [&](std::span<const InputDefault> optional) {
    return lower_model(model, labels, own_outputs, optional, file, options);
  };
  std::optional<ImportedModel> open;
  std::optional<ImportedModel> closed;
  if (!folded.empty() && !look_like_weights(graph, defaults)) {
    try {
      open = lower(defaults);
      if (open_output_sizes(open->graph) != std::pair(0, 0)) closed = lower(fed);
    } catch (const Error&) {
      // Some lowering may need one of them as a constant, or refuse a default value that is meant to be
      // replaced. Any other fault shows again.
    }
  }
  // Programs allocate their outputs by the declared sizes, and a constant shape is planned only once.
  if (open && (!closed || open_output_sizes(closed->graph) >= open_output_sizes(open->graph)))
    return std::move(*open);
  if (!closed) closed = lower(fed);
  closed->optional.folded = std::move(folded);
  return std::move(*closed);
}

ImportedModel import_named(TensorReader file, const std::string& name, const ImportOptions& options) {
  try {
    ImportedModel imported = import_model(file, options);
    if (options.on_data_file) std::ranges::for_each(file.data_paths(), options.on_data_file);
    return imported;
  } catch (const Error& error) {
    fail(error.code(), "cannot import '{}': {}", name, error.what());
  }
}

}  // namespace
}  // namespace onnx

ImportedModel import_onnx(const std::string& path, const ImportOptions& options) {
  return onnx::import_named(onnx::TensorReader(path), path, options);
}

ImportedModel import_onnx(SharedBytes model, const std::string& name, const ImportOptions& options) {
  return onnx::import_named(onnx::TensorReader(std::move(model)), name, options);
}

}  // namespace npurt
