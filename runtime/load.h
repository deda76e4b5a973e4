// From a file to a graph or a model, whichever kind of file it is.
#pragma once

#include <functional>
#include <memory>
#include <string>

#include "importers/onnx/import.h"
#include "runtime/model.h"
#include "runtime/model_file.h"

namespace npurt {

struct ConvertOptions {
  ImportOptions import;
  bool rewrite = true;
  std::function<void(Graph&)> after_import;  // May be empty.
};

// The graph that npu-convert saves: imported, rewritten, and with its weights in their storage formats.
Graph convert_onnx(const std::string& path, const ConvertOptions& options = {});

// Whether the file holds a .fb model; anything else is taken for ONNX.
bool holds_model_file(const std::string& path);

// Errors call the file `name`.
std::shared_ptr<const Model> make_model(ModelFile file, const std::string& name, const ModelOptions& options);

// Maps a .fb file, or converts an ONNX file in memory.
Graph load_graph(const std::string& path, bool verify_weights = false);
std::shared_ptr<const Model> load_model(const std::string& path, const ModelOptions& options = {},
                                        bool verify_weights = false);
// The same for either kind of file in memory, which messages call `name`.
std::shared_ptr<const Model> load_model(SharedBytes bytes, const std::string& name,
                                        const ModelOptions& options = {}, bool verify_weights = false);

}  // namespace npurt
