// Imports a Hugging Face folder or a GGUF file. They hold weights and settings, and the architecture that
// they name builds the graph.
#pragma once

#include "importers/importers.h"

namespace npurt {

bool is_gguf(std::span<const std::byte> contents);

ImportedModel import_hub_folder(const ModelSource& source, const ImportOptions& options);
ImportedModel import_gguf(const ModelSource& source, const ImportOptions& options);

namespace hub {

class Checkpoint;

// What both come to.
ImportedModel import_checkpoint(Checkpoint checkpoint, const ImportOptions& options);

}  // namespace hub
}  // namespace npurt
