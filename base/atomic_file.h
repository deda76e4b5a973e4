// Writes a file so that its path holds either the old contents or all of the new ones.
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

 private:
  [[noreturn]] void fail_with_errno() const;

  std::string path_;
  std::string temporary_;  // Empty once committed.
  int file_ = -1;
};

}  // namespace npurt
