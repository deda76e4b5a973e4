#include "base/os/mapped_file.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/statfs.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <chrono>
#include <cstring>

#include "base/error.h"

namespace npurt {
namespace {

// From <linux/magic.h>, which a musl system may lack.
constexpr uint32_t kTmpfs = 0x01021994;
constexpr uint32_t kRamfs = 0x858458f6;
constexpr uint32_t kHugetlbfs = 0x958458f6;
constexpr uint32_t kExt4 = 0xef53;
constexpr uint32_t kXfs = 0x58465342;
constexpr uint32_t kBtrfs = 0x9123683e;

bool lies_on(int file, std::initializer_list<uint32_t> file_systems) {
  struct statfs status {};
  return fstatfs(file, &status) == 0 &&
         std::ranges::count(file_systems, static_cast<uint32_t>(status.f_type)) != 0;
}

// Fails as mmap() does.
void* map_copy(int file, size_t size) {
  void* data = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (data != MAP_FAILED) madvise(data, size, MADV_HUGEPAGE);
  for (size_t done = 0; data != MAP_FAILED && done < size;) {
    const ssize_t count = read(file, static_cast<std::byte*>(data) + done, size - done);
    if (count > 0) {
      done += count;
    } else if (count == 0 || errno != EINTR) {
      const int error = count == 0 ? EIO : errno;
      munmap(data, size);
      errno = error;
      return MAP_FAILED;
    }
  }
  return data;
}

// Whether all pages are clean now.
bool write_back(int file) {
  // This spares a clean file the flush of the disk's cache, but does not reach through an overlay.
  constexpr unsigned kWhole =
      SYNC_FILE_RANGE_WAIT_BEFORE | SYNC_FILE_RANGE_WRITE | SYNC_FILE_RANGE_WAIT_AFTER;
  if (lies_on(file, {kExt4, kXfs, kBtrfs}) && sync_file_range(file, 0, 0, kWhole) == 0) return true;
  // The two errors come from file systems that cannot be written.
  return fdatasync(file) == 0 || errno == EINVAL || errno == EROFS;
}

}  // namespace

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
    is_copy_ = is_watched && lies_on(file, {kTmpfs, kRamfs, kHugetlbfs});
    data_ = is_copy_ ? map_copy(file, size_) : mmap(nullptr, size_, PROT_READ, MAP_PRIVATE, file, 0);
    if (data_ == MAP_FAILED && errno == ENOMEM) code = ErrorCode::kOutOfMemory;
    if (data_ == MAP_FAILED) problem = std::strerror(errno);
  }
  if (is_watched && !is_copy_ && problem == nullptr) {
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
  // In this order, a page that is dirtied again after it was written back moves the stamp.
  FileStamp stamp = peek_stamp();
  if (!is_copy_ && !stamp.may_miss_writes) stamp.may_miss_writes = !write_back(file_);
  return stamp;
}

FileStamp MappedFile::peek_stamp() const {
  if (is_copy_) return {static_cast<int64_t>(size_), 0, false};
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
  if (is_copy_) return;
  const size_t within_page = reinterpret_cast<uintptr_t>(part.data()) % sysconf(_SC_PAGESIZE);
  madvise(const_cast<std::byte*>(part.data()) - within_page, part.size() + within_page, MADV_DONTNEED);
}

}  // namespace npurt
