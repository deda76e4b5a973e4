// Reads an ONNX model and lowers it to the core ops.
#pragma once

#include <string>

#include "importers/importers.h"

namespace npurt {

// As Importer::import.
ImportedModel import_onnx(const std::string& path, const ImportOptions& options = {});
// The same for a model in memory, which can have no external data. Messages call it `name`.
ImportedModel import_onnx(SharedBytes model, const std::string& name, const ImportOptions& options = {});

}  // namespace npurt
