#include "base/atomic_file.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <cstring>
#include <random>
#include <utility>

#include "base/error.h"

namespace npurt {

AtomicFile::AtomicFile(std::string path)
    : path_(std::move(path)), temporary_(fmt::format("{}.{:08x}.tmp", path_, std::random_device()())) {
  // Renaming over a device or a pipe would replace it with a plain file.
  if (struct stat status{}; stat(path_.c_str(), &status) == 0 && !S_ISREG(status.st_mode)) {
    fail(ErrorCode::kIo, "cannot write '{}': it exists and is not a regular file", path_);
  }
  file_ = open(temporary_.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
  if (file_ < 0) fail_with_errno();
}

AtomicFile::~AtomicFile() {
  close(file_);
  if (!temporary_.empty()) unlink(temporary_.c_str());
}

void AtomicFile::write(std::span<const std::byte> bytes) {
  while (!bytes.empty()) {
    const ssize_t written = ::write(file_, bytes.data(), bytes.size());
    if (written >= 0) {
      bytes = bytes.subspan(written);
    } else if (errno != EINTR) {
      fail_with_errno();
    }
  }
}

void AtomicFile::commit() {
  if (fsync(file_) != 0 || std::rename(temporary_.c_str(), path_.c_str()) != 0) fail_with_errno();
  temporary_.clear();
}

void AtomicFile::fail_with_errno() const {
  fail(ErrorCode::kIo, "cannot write '{}': {}", path_, std::strerror(errno));
}

}  // namespace npurt
