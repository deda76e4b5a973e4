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
  // `is_watched` keeps the file open, for stamp(). Where no stamp would show a write through a mapping, as on
  // tmpfs, it reads a private copy instead, whose stamp never changes.
  explicit MappedFile(const std::string& path, bool is_watched = false);
  ~MappedFile();
  MappedFile(const MappedFile&) = delete;
  MappedFile& operator=(const MappedFile&) = delete;

  std::span<const std::byte> bytes() const { return {static_cast<const std::byte*>(data_), size_}; }

  // Of the file that was opened, wherever its path leads now. A write through a shared mapping moves the
  // stamp only where the page was clean, so this also writes the file's dirty pages back. Bytes that are read
  // after it stay as they are while the stamp does.
  FileStamp stamp() const;
  // The same without writing back, to compare with an earlier stamp().
  FileStamp peek_stamp() const;
  // Takes a part out of the process's memory until it is read again.
  void release_pages(std::span<const std::byte> part) const;

 private:
  int file_ = -1;
  bool is_copy_ = false;
  void* data_ = nullptr;
  size_t size_ = 0;
};

}  // namespace npurt
