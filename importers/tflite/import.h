// Reads a TFLite file.
#pragma once

#include "importers/importers.h"

namespace npurt {

bool is_tflite(std::span<const std::byte> contents);

// As Importer::import. The ports keep the file's order, shapes and dtypes.
ImportedModel import_tflite(const ModelSource& source, const ImportOptions& options);

}  // namespace npurt
