#include "importers/tflite/import.h"

#include <fmt/format.h>

#include <algorithm>

#include "importers/model_inputs.h"
#include "importers/tflite/model_metadata.h"
#include "importers/tflite/subgraph.h"

namespace npurt {
namespace tflite {
namespace {

// Null for the first subgraph, under its tensors' own names.
const fb::Signature* find_signature(ModelReader& reader, const std::string& key) {
  if (key.empty()) return nullptr;
  std::vector<std::string> keys;
  for (int64_t index = 0; index < count_of(reader.model().signatures()); ++index) {
    const fb::Signature* signature = reader.model().signatures()->Get(index);
    if (keys.emplace_back(reader.text(signature->key())) == key) return signature;
  }
  if (keys.empty()) fail(ErrorCode::kInvalidArgument, "it has no signatures");
  fail(ErrorCode::kInvalidArgument, "it has no signature '{}', only '{}'", key, fmt::join(keys, "', '"));
}

using NamedTensors = flatbuffers::Vector<flatbuffers::Offset<fb::NamedTensor>>;

// A port without a name goes by its tensor's index.
std::vector<std::string> port_names(const Subgraph& main, const Shape& tensors, const NamedTensors* renamed) {
  ModelReader& reader = main.state().reader;
  std::map<int64_t, const flatbuffers::String*> aliases;
  for (int64_t i = 0; i < count_of(renamed); ++i)
    aliases.emplace(renamed->Get(i)->tensor(), renamed->Get(i)->name());
  std::vector<std::string> names;
  for (const int64_t index : tensors) {
    const std::string name =
        reader.text(aliases.contains(index) ? aliases[index] : main.tensor(index).name());
    names.push_back(name.empty() ? fmt::format("tensor_{}", index) : name);
  }
  return names;
}

void require_real_numbers(const fb::Tensor& tensor) {
  dtype_of(tensor);
  if (is_complex(tensor))
    fail(ErrorCode::kUnsupported, "complex numbers are not supported; export their parts");
}

std::vector<Operand> add_inputs(Subgraph& main, const fb::Signature* signature,
                                const ImportOptions& options) {
  ModelReader& reader = main.state().reader;
  const Shape tensors = reader.numbers(main.saved().inputs());
  const std::vector<std::string> names =
      port_names(main, tensors, signature != nullptr ? signature->inputs() : nullptr);
  check_input_names(names, options);
  std::vector<Operand> inputs(tensors.size());
  for (size_t i = 0; i < tensors.size(); ++i) {
    main.state().attempt("inputs", names[i], [&] {
      const fb::Tensor& tensor = main.tensor(tensors[i]);
      require_real_numbers(tensor);
      inputs[i].value = add_model_input(
          main.draft().builder(), {names[i], kNoValue, dtype_of(tensor), reader.dims_of(tensor)}, options);
    });
  }
  return inputs;
}

void add_outputs(Subgraph& main, const fb::Signature* signature, const std::vector<Operand>& outputs) {
  const Shape tensors = main.state().reader.numbers(main.saved().outputs());
  const std::vector<std::string> names =
      port_names(main, tensors, signature != nullptr ? signature->outputs() : nullptr);
  for (size_t i = 0; i < outputs.size(); ++i) {
    main.state().attempt("outputs", names[i], [&] {
      require_real_numbers(main.tensor(tensors[i]));
      if (outputs[i].value == kNoValue) fail(ErrorCode::kUnsupported, "it is a resource, and not a tensor");
      main.draft().builder().output(names[i], outputs[i].value);
      std::string& name = main.draft().graph().values[outputs[i].value].name;
      if (name.empty()) name = names[i];
    });
  }
}

// As further outputs, which is what keeps a value from being removed.
void add_kept(Subgraph& main, const std::vector<std::string>& names) {
  for (int64_t index = 0; !names.empty() && index < count_of(main.saved().tensors()); ++index) {
    const std::string name = main.state().reader.text(main.tensor(index).name());
    if (std::ranges::count(names, name) == 0) continue;
    const Operand operand = in_file_order(main.draft(), main.find(index));
    if (operand.value == kNoValue || operand.imaginary != kNoValue) continue;
    main.define(index, operand);
    main.draft().builder().output(name, operand.value);
  }
}

ImportedModel import_model(const SharedBytes& file, const ImportOptions& options) {
  ModelReader reader(file);
  const fb::Signature* signature = find_signature(reader, options.signature);
  Draft draft;
  ImportState state(reader, draft);
  Subgraph main(state, signature != nullptr ? signature->subgraph() : 0, draft);
  if (count_of(main.saved().outputs()) == 0) fail(ErrorCode::kInvalidModel, "it has no outputs");
  const std::vector<Operand> inputs = add_inputs(main, signature, options);
  state.attempt("the graph", "main", [&] { add_outputs(main, signature, main.lower(inputs)); });
  if (!state.blockers.empty()) report_blockers(state.blockers);
  const size_t states = state.variables.add_outputs();
  const size_t outputs = draft.graph().outputs.size();
  add_kept(main, options.kept);
  draft.settle();
  draft.graph().outputs.resize(outputs);
  Metadata metadata = read_metadata(reader, signature != nullptr ? signature->subgraph() : 0,
                                    std::span(draft.graph().outputs).first(outputs - states));
  return {std::move(draft.graph()), states, std::move(metadata)};
}

}  // namespace
}  // namespace tflite

bool is_tflite(std::span<const std::byte> contents) { return tflite::has_signature(contents); }

ImportedModel import_tflite(const ModelSource& source, const ImportOptions& options) try {
  return tflite::import_model(source.contents, options);
} catch (const Error& error) {
  fail(error.code(), "cannot import '{}': {}", source.name, error.what());
}

}  // namespace npurt
