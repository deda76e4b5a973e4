// Presents a GGUF file as the Hugging Face folder that it was made from: its tensors under transformers'
// names, and its key-values as config.json and the tokenizer's files. So one description of an architecture
// serves both.
#pragma once

#include "importers/hub/checkpoint.h"
#include "importers/importers.h"

namespace npurt::hub {

// Of a split model, the source is the first file.
Checkpoint gguf_checkpoint(const ModelSource& source, const ImportOptions& options);

}  // namespace npurt::hub
