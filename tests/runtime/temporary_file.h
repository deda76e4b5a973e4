// A file that lasts as long as one test needs it.
#pragma once

#include <unistd.h>

#include <filesystem>
#include <fstream>
#include <iterator>
#include <string>

namespace npurt {

class TemporaryFile {
 public:
  TemporaryFile() : path_(std::filesystem::temp_directory_path() / "npurt_test_XXXXXX") {
    close(mkstemp(path_.data()));
  }
  ~TemporaryFile() { unlink(path_.c_str()); }
  TemporaryFile(const TemporaryFile&) = delete;
  TemporaryFile& operator=(const TemporaryFile&) = delete;

  const std::string& path() const { return path_; }

  std::string read() const {
    std::ifstream file(path_, std::ios::binary);
    return {std::istreambuf_iterator<char>(file), {}};
  }

  // As a new file: truncating one makes some file systems flush it, which is slow.
  void write(const std::string& bytes) const {
    unlink(path_.c_str());
    std::ofstream(path_, std::ios::binary) << bytes;
  }

 private:
  std::string path_;
};

}  // namespace npurt
