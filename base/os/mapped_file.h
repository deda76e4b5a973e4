// A whole file, mapped read-only.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>

namespace npurt {

// What the file system tells of a file's contents. A write changes it, and so may a rename or a new owner.
struct FileStamp {
  int64_t bytes;
  int64_t changed_ns;  // The time of the last change of any kind, which no program can set.
  // File systems count time in ticks, so a write just after another may leave the stamp as it is.
  bool may_miss_writes;
};

class MappedFile {
 public:
  // `is_watched` keeps the file open, for stamp().
  explicit MappedFile(const std::string& path, bool is_watched = false);
  ~MappedFile();
  MappedFile(const MappedFile&) = delete;
  MappedFile& operator=(const MappedFile&) = delete;

  std::span<const std::byte> bytes() const { return {static_cast<const std::byte*>(data_), size_}; }

  // Of the file that was opened, wherever its path leads now.
  FileStamp stamp() const;
  // Takes a part out of the process's memory until it is read again.
  void release_pages(std::span<const std::byte> part) const;

 private:
  int file_ = -1;
  void* data_ = nullptr;
  size_t size_ = 0;
};

}  // namespace npurt
