// Writes a file so that its path holds either the old contents or all of the new ones, which survive a power
// cut once they are committed. A file that is replaced keeps its permissions, and a symbolic link keeps
// leading to it.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>

namespace npurt {

class AtomicFile {
 public:
  explicit AtomicFile(std::string path);
  // Without commit(), removes what was written.
  ~AtomicFile();
  AtomicFile(const AtomicFile&) = delete;
  AtomicFile& operator=(const AtomicFile&) = delete;

  void write(std::span<const std::byte> bytes);
  void write(std::string_view text) { write(std::as_bytes(std::span(text))); }
  void commit();
  // Until commit(), a path by which this process can open what has been written.
  std::string draft_path() const;

 private:
  [[noreturn]] void fail_because(const char* reason) const;

  std::string path_;
  std::string target_;     // Where the path leads, if it is a link.
  std::string temporary_;  // Empty once committed.
  int file_ = -1;
};

// Makes a folder and those above it that are missing, so that they too survive a power cut.
void make_folders(const std::string& path);

}  // namespace npurt
