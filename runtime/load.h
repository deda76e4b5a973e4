// From a file of any format, or a front end's graph, to a model; and from a model back to a .fb file. The
// commands, the C API and Python all come this way.
#pragma once

#include <functional>
#include <memory>
#include <string>

#include "importers/importers.h"
#include "runtime/file/model_file.h"
#include "runtime/model.h"

namespace npurt {

struct OpenOptions {
  // For a model that is imported.
  ImportOptions import;
  bool rewrite = true;
  std::function<void(Graph&)> after_import;  // May be empty.
  // Weights that keep their layout stay in the mapped files, which then must not change.
  bool borrows_weights = false;

  // For a .fb file, as in ModelOptions.
  bool verify = true;
  int threads = 0;
};

struct OpenedModel {
  ModelFile file;
  std::string_view imported_from;  // The importer's format, or empty for a .fb file.
};

// Reads a .fb file, or gives what one would hold: the graph imported, rewritten, and with its weights in
// their storage formats.
OpenedModel open_model(const ModelSource& source, const OpenOptions& options = {});

// Whether the file holds a .fb model; anything else is for an importer.
bool holds_model_file(const std::string& path);

// Errors call the file `name`.
std::shared_ptr<const Model> make_model(ModelFile file, const std::string& name, const ModelOptions& options);

// open_model() and make_model(). `on_data_file` is as in ImportOptions.
std::shared_ptr<const Model> load_model(const std::string& path, const ModelOptions& options = {},
                                        const std::function<void(const std::string&)>& on_data_file = {});
// The same for a file in memory, which messages call `name`.
std::shared_ptr<const Model> load_model(SharedBytes bytes, const std::string& name,
                                        const ModelOptions& options = {});
// The same for a graph that a front end has built. Constants without an owner are not read after the call.
std::shared_ptr<const Model> load_graph(Graph graph, const ModelOptions& options);

// Writes a .fb file. Weights that load_model() did not verify are verified first, as the new file's checksums
// would vouch for them.
void save_model(const std::shared_ptr<const Model>& model, const std::string& path);

}  // namespace npurt
