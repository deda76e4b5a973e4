#include "base/mapped_file.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>

#include "base/error.h"

namespace npurt {

MappedFile::MappedFile(const std::string& path) {
  // O_NONBLOCK: opening a pipe that has no writer must not hang.
  const int file = open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  if (file < 0) fail(ErrorCode::kIo, "cannot open '{}': {}", path, std::strerror(errno));

  struct stat status {};
  const char* problem = nullptr;
  ErrorCode code = ErrorCode::kIo;
  if (fstat(file, &status) != 0) {
    problem = std::strerror(errno);
  } else if (!S_ISREG(status.st_mode)) {
    problem = S_ISDIR(status.st_mode) ? "it is a folder" : "it is not a regular file";
  } else if (status.st_size > 0) {
    size_ = status.st_size;
    data_ = mmap(nullptr, size_, PROT_READ, MAP_PRIVATE, file, 0);
    if (data_ == MAP_FAILED && errno == ENOMEM) code = ErrorCode::kOutOfMemory;
    if (data_ == MAP_FAILED) problem = std::strerror(errno);
  }
  close(file);
  if (problem != nullptr) fail(code, "cannot read '{}': {}", path, problem);
}

MappedFile::~MappedFile() {
  if (data_ != nullptr) munmap(data_, size_);
}

}  // namespace npurt
