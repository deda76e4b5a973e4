// Read-only bytes, from a file or from a caller, with whatever keeps them alive.
#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <string>

#include "base/os/mapped_file.h"

namespace npurt {

struct SharedBytes {
  static SharedBytes of_file(const std::string& path) {
    std::shared_ptr<const MappedFile> file(new MappedFile(path), Unmap());
    return {file->bytes(), std::move(file)};
  }
  // Whether of_file() made that owner.
  static bool maps_file(const std::shared_ptr<const void>& owner) {
    return std::get_deleter<Unmap>(owner) != nullptr;
  }

  std::span<const std::byte> bytes;
  std::shared_ptr<const void> owner;  // Null where the bytes are only borrowed.

 private:
  struct Unmap : std::default_delete<const MappedFile> {};
};

}  // namespace npurt
