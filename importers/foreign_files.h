// Files that people give as models and that no importer takes. Each is a row of one table, which names it and
// the way round.
#pragma once

#include <cstddef>
#include <span>
#include <string>

namespace npurt {

// ONNX has no signature, but no other format is a whole protobuf message with a graph and an opset.
bool is_onnx(std::span<const std::byte> contents);

// An archive from torch.export.save.
bool is_exported_program(std::span<const std::byte> contents);

// Throws if the table knows the contents, which must not pass is_onnx(). `name` is for the message.
void refuse_foreign_file(std::span<const std::byte> contents, const std::string& name);

// Throws if the path leads to any folder or an empty file.
void refuse_foreign_path(const std::string& path);

}  // namespace npurt
