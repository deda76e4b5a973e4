// Read-only bytes, from a file or from a caller, with whatever keeps them alive.
#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <string>

#include "base/mapped_file.h"

namespace npurt {

struct SharedBytes {
  static SharedBytes of_file(const std::string& path) {
    auto file = std::make_shared<const MappedFile>(path);
    return {file->bytes(), std::move(file)};
  }

  std::span<const std::byte> bytes;
  std::shared_ptr<const void> owner;  // Null where the bytes are only borrowed.
};

}  // namespace npurt
