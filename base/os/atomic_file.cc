#include "base/os/atomic_file.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <cstring>
#include <filesystem>
#include <utility>

#include "base/error.h"
#include "base/os/process.h"

namespace npurt {
namespace {

namespace fs = std::filesystem;

std::string temporary_beside(const std::string& target) {
  return fs::path(target).replace_filename(
      fmt::format("npurt-{:08x}.tmp", static_cast<uint32_t>(draw_seed())));
}

// A file without a name goes when the process does, however that ends. -1 where the file system has no such
// files, or there is no /proc through which to name one later.
int open_unnamed(const std::string& target, mode_t mode) {
  if (access("/proc/self/fd", X_OK) != 0) return -1;
  return open(fs::path(target).replace_filename(".").c_str(), O_TMPFILE | O_WRONLY | O_CLOEXEC, mode);
}

// A new name is on the disk only once its folder is. Returns 0 or an errno.
int sync_folder_of(const fs::path& path) {
  const int folder = open(fs::path(path).replace_filename(".").c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
  if (folder < 0) {
    sync();  // The folder may be written but not read.
    return 0;
  }
  // EINVAL is from a file system that has no such step.
  const int problem = fsync(folder) == 0 || errno == EINVAL ? 0 : errno;
  close(folder);
  return problem;
}

}  // namespace

AtomicFile::AtomicFile(std::string path) : path_(std::move(path)), target_(path_) {
  struct stat old {};
  const bool exists = stat(path_.c_str(), &old) == 0;
  // Renaming over a device, a pipe or a link would replace it with a plain file.
  if (exists && !S_ISREG(old.st_mode)) fail_because("it exists and is not a regular file");
  if (std::error_code problem; fs::is_symlink(path_, problem)) {
    target_ = fs::canonical(path_, problem);
    if (problem) fail_because("it is a broken link");
  }
  const mode_t mode = exists ? old.st_mode & 0777 : 0666;
  file_ = open_unnamed(target_, mode);
  if (file_ < 0) {
    temporary_ = temporary_beside(target_);
    file_ = open(temporary_.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode);
  }
  if (file_ < 0) fail_because(std::strerror(errno));
  if (exists) fchmod(file_, mode);  // Restores what the umask took, where the file system has modes.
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
      fail_because(std::strerror(errno));
    }
  }
}

std::string AtomicFile::draft_path() const {
  return temporary_.empty() ? fmt::format("/proc/self/fd/{}", file_) : temporary_;
}

void AtomicFile::commit() {
  if (fsync(file_) != 0) fail_because(std::strerror(errno));
  if (temporary_.empty()) {
    // A link cannot replace a file, so it goes by way of a temporary name too.
    std::string name = temporary_beside(target_);
    if (linkat(AT_FDCWD, draft_path().c_str(), AT_FDCWD, name.c_str(), AT_SYMLINK_FOLLOW) != 0)
      fail_because(std::strerror(errno));
    temporary_ = std::move(name);
    if (fsync(file_) != 0) fail_because(std::strerror(errno));  // Its count of links was 0.
  }
  if (std::rename(temporary_.c_str(), target_.c_str()) != 0) fail_because(std::strerror(errno));
  temporary_.clear();
  if (const int problem = sync_folder_of(target_)) fail_because(std::strerror(problem));
}

void AtomicFile::fail_because(const char* reason) const {
  fail(ErrorCode::kIo, "cannot write '{}': {}", path_, reason);
}

void make_folders(const std::string& path) {
  fs::path folder;
  for (const fs::path& part : fs::path(path)) {
    std::error_code problem;
    if (fs::create_directory(folder /= part, problem))
      problem.assign(sync_folder_of(folder), std::generic_category());
    if (problem) fail(ErrorCode::kIo, "cannot make the folder '{}': {}", path, problem.message());
  }
}

}  // namespace npurt
