// Reads and writes .fb files: a FlatBuffer (models/npurt.fbs) followed by aligned weights.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>

#include "base/error.h"
#include "base/shared_bytes.h"
#include "importers/importers.h"
#include "runtime/state/ties.h"

namespace npurt {

class FileWatch;

// The newest that this release reads. It reads all earlier ones.
inline constexpr uint32_t kFormatVersion = 1;
// The root offset and the file identifier.
inline constexpr size_t kModelFileHeaderBytes = 8;
// How deep subgraphs may lie within one another.
inline constexpr int kMaxFileNesting = 64;

struct ModelFile {
  Graph graph;  // Well formed, with complete nodes. Its weights point into the mapping and keep it alive.
  uint32_t format_version = 0;
  std::string producer;
  int64_t weights_without_checksum = 0;
  std::vector<Tie> ties;
  std::shared_ptr<const FileWatch> watch;  // Null unless the weights lie in a mapped file.
  // What the file holds, where `graph` is an upgrade of that. It cannot be run; saved states know it.
  std::shared_ptr<const Graph> stored_graph;
  SharedBytes unverified;  // The file as it was read, unless its weights were verified.
  Metadata metadata;
  OptionalInputs optional;
};

// Judges by the file identifier alone.
bool is_model_file(std::span<const std::byte> bytes);

// Validates everything, and with `verify_weights` the weights' elements too, on `threads` threads or for 0 on
// all. A small file is copied, and a large one mapped.
ModelFile read_model_file(const std::string& path, bool verify_weights = true, int threads = 0);
// The same for a file in memory, which messages call `name`. Unless it is aligned to kAlignment, it is
// copied.
ModelFile read_model_file(SharedBytes file, const std::string& name, bool verify_weights = true,
                          int threads = 0);

// Throws `error` again with the path. Checks of sizes and shapes blame their arguments, and while a model
// loads those come from the file and not from the caller, so kInvalidArgument becomes kInvalidModel.
[[noreturn]] void fail_to_load(const std::string& path, const Error& error);

// Replaces `path` atomically. Equal graphs give equal bytes. `defaults` are as in OptionalInputs.
void write_model_file(const Graph& graph, const std::string& path, const std::vector<Tie>& ties = {},
                      const Metadata& metadata = {}, std::span<const Tensor> defaults = {});

}  // namespace npurt
