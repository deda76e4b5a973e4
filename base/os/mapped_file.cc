#include "base/os/mapped_file.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <chrono>
#include <cstring>

#include "base/error.h"

namespace npurt {

MappedFile::MappedFile(const std::string& path, bool is_watched) {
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
  if (is_watched && problem == nullptr) {
    file_ = file;
  } else {
    close(file);
  }
  if (problem != nullptr) fail(code, "cannot read '{}': {}", path, problem);
}

MappedFile::~MappedFile() {
  if (data_ != nullptr) munmap(data_, size_);
  if (file_ >= 0) close(file_);
}

FileStamp MappedFile::stamp() const {
  using namespace std::chrono_literals;
  const auto now = std::chrono::system_clock::now().time_since_epoch();
  struct stat status {};
  if (fstat(file_, &status) != 0)
    fail(ErrorCode::kIo, "cannot examine a mapped file: {}", std::strerror(errno));
  const auto changed = status.st_ctim.tv_sec * 1s + status.st_ctim.tv_nsec * 1ns;
  // Linux ticks at 100 Hz or more. A file system that keeps no fractions may count in twos, as FAT does.
  const auto tick = status.st_ctim.tv_nsec != 0 ? 20ms : 2020ms;
  return {status.st_size, changed.count(), std::chrono::abs(now - changed) < tick};
}

void MappedFile::release_pages(std::span<const std::byte> part) const {
  const size_t within_page = reinterpret_cast<uintptr_t>(part.data()) % sysconf(_SC_PAGESIZE);
  madvise(const_cast<std::byte*>(part.data()) - within_page, part.size() + within_page, MADV_DONTNEED);
}

}  // namespace npurt
