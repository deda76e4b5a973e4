#include "importers/hub/import.h"

#include <cstring>

#include "importers/hub/architectures.h"
#include "importers/hub/folder.h"
#include "importers/hub/gguf/translation.h"
#include "importers/hub/task_files.h"
#include "importers/model_inputs.h"

namespace npurt {

ImportedModel hub::import_checkpoint(Checkpoint checkpoint, const ImportOptions& options) {
  const std::string file = "config.json";
  const Config config(parse_json(checkpoint.read_file(file).value_or(""), file),
                      checkpoint.is_gguf ? "its settings, as transformers names them" : file);
  const Architecture& architecture = find_architecture(config);
  if (config.has("quantization_config"))
    config.refuse("quantization_config", "use the model in floats with --weights, or its GGUF file");
  if (!options.cache_type.empty() && architecture.task != "generate")
    fail(kInvalid, "the cache's type can be chosen only for a language model");

  Import import{.checkpoint = std::move(checkpoint), .config = config, .options = options};
  architecture.build(import);
  config.refuse_unread();
  std::vector<std::string> inputs;
  for (const Port& input : import.draft.graph().inputs) inputs.push_back(input.name);
  check_input_names(inputs, options);
  import.draft.settle();
  keep_task_files(import.checkpoint.read_file, import.metadata);
  import.metadata["npurt.task"] = architecture.task;
  return {std::move(import.draft.graph()), import.states, std::move(import.metadata)};
}

bool is_gguf(std::span<const std::byte> contents) {
  return contents.size() >= 4 && std::memcmp(contents.data(), "GGUF", 4) == 0;
}

ImportedModel import_hub_folder(const ModelSource& source, const ImportOptions& options) try {
  return hub::import_checkpoint(hub::Folder(source.name, options.on_data_file).read_checkpoint({}), options);
} catch (const Error& error) {
  fail(error.code(), "cannot import '{}': {}", source.name, error.what());
}

ImportedModel import_gguf(const ModelSource& source, const ImportOptions& options) try {
  return hub::import_checkpoint(hub::gguf_checkpoint(source, options), options);
} catch (const Error& error) {
  fail(error.code(), "cannot import '{}': {}", source.name, error.what());
}

}  // namespace npurt
