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
  // Whether that owner is of a file from of_file(), or of a part of one.
  static bool maps_file(const std::shared_ptr<const void>& owner) {
    return std::get_deleter<Unmap>(owner) != nullptr || std::get_deleter<ReleasePages>(owner) != nullptr;
  }

  // Some of the bytes. Where they are a file's, their pages leave the process's memory with their last owner,
  // so a model whose weights are copied one by one is not held twice.
  SharedBytes part(std::span<const std::byte> some) const {
    // A page fault maps this much anyway.
    constexpr size_t kWorthReleasing = size_t{64} << 10;
    if (some.size() < kWorthReleasing || std::get_deleter<Unmap>(owner) == nullptr) return {some, owner};
    return {some, {some.data(), ReleasePages{std::static_pointer_cast<const MappedFile>(owner), some}}};
  }

  // Takes some of a part() out of the process's memory, until it is read again.
  static void release_pages(const std::shared_ptr<const void>& owner, std::span<const std::byte> some) {
    if (const auto* part = std::get_deleter<ReleasePages>(owner)) part->file->release_pages(some);
  }

  std::span<const std::byte> bytes;
  std::shared_ptr<const void> owner;  // Null where the bytes are only borrowed.

 private:
  struct Unmap : std::default_delete<const MappedFile> {};
  struct ReleasePages {
    void operator()(const void* /*data*/) const { file->release_pages(part); }

    std::shared_ptr<const MappedFile> file;
    std::span<const std::byte> part;
  };
};

}  // namespace npurt
