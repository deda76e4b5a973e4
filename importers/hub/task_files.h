// The small files that a task needs beside the weights. They travel in the metadata, as npurt.files.NAME.
#pragma once

#include <functional>
#include <optional>
#include <string>

#include "importers/importers.h"

namespace npurt::hub {

using ReadFile = std::function<std::optional<std::string>(const std::string& name)>;

// Nothing happens where there is no such file.
void keep_file(const ReadFile& read, const std::string& name, Metadata& metadata);

// The configurations, the tokenizer, and the chat template wherever it is kept.
void keep_task_files(const ReadFile& read, Metadata& metadata);

// The same from beside an ONNX file, if its graph is a decoder and a tokenizer.json is there. In the hub's
// repositories that is above a folder 'onnx'.
void keep_files_beside(const std::string& path, const Graph& graph, const ImportOptions& options,
                       Metadata& metadata);

}  // namespace npurt::hub
