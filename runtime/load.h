// From a file to a graph or a model, whichever kind of file it is.
#pragma once

#include <functional>
#include <memory>
#include <string>

#include "base/function_ref.h"
#include "importers/onnx/import.h"
#include "runtime/file/model_file.h"
#include "runtime/model.h"

namespace npurt {

struct ConvertOptions {
  ImportOptions import;
  bool rewrite = true;
  std::function<void(Graph&)> after_import;  // May be empty.
};

// The graph that npu-convert saves: imported, rewritten, and with its weights in their storage formats.
// Weights that keep their layout stay in the mapped files.
Graph convert_onnx(const std::string& path, const ConvertOptions& options = {});
// The same with copies of those, so that the files may change.
Graph load_onnx(const std::string& path, const ConvertOptions& options = {});

// Gives the graph and its subgraphs their own copies of the constants whose owner `is_borrowed` accepts.
void copy_borrowed_constants(Graph& graph, FunctionRef<bool(const std::shared_ptr<const void>&)> is_borrowed,
                             ThreadPool* pool = nullptr);

// Whether the file holds a .fb model; anything else is taken for ONNX.
bool holds_model_file(const std::string& path);

// Errors call the file `name`.
std::shared_ptr<const Model> make_model(ModelFile file, const std::string& name, const ModelOptions& options);

// Maps a .fb file, or converts an ONNX file in memory.
std::shared_ptr<const Model> load_model(const std::string& path, const ModelOptions& options = {});
// The same for either kind of file in memory, which messages call `name`.
std::shared_ptr<const Model> load_model(SharedBytes bytes, const std::string& name,
                                        const ModelOptions& options = {});

}  // namespace npurt
