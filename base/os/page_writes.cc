#include "base/os/page_writes.h"

#include <fcntl.h>
#include <linux/userfaultfd.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <array>
#include <fstream>
#include <string>

namespace npurt {
namespace {

// The parts of the kernel's interface that older headers lack.
constexpr int kUserModeOnly = 1;  // Needs no privilege.
constexpr uint64_t kProtectsUnpopulated = 1 << 13;
constexpr uint64_t kResolvesFaultsItself = 1 << 15;
constexpr uint64_t kRegisterForProtection = 1 << 1;
constexpr int kPopulateWrite = 23;

// struct pm_scan_arg
struct Scan {
  uint64_t size = sizeof(Scan);
  uint64_t flags = 0;
  uint64_t start = 0;
  uint64_t end = 0;
  uint64_t walk_end = 0;
  uint64_t regions = 0;
  uint64_t region_count = 0;
  uint64_t max_pages = 0;
  uint64_t inverted = 0;
  uint64_t all_of = 0;
  uint64_t any_of = 0;
  uint64_t reported = 0;
};
constexpr uint64_t kScanProtects = 1 << 0;
constexpr uint64_t kScanNeedsRegistration = 1 << 1;
constexpr uint64_t kPageWritten = 1 << 1;
constexpr uint64_t kPageOfFile = 1 << 2;
constexpr uint64_t kPagePresent = 1 << 3;

// Both speak of the process that opened them, so a forked child opens its own. It leaves the inherited ones
// open, since it may have given their numbers to other files.
struct Descriptors {
  pid_t process = 0;
  int faults = -1;
  int page_map = -1;
};

Descriptors opened;

// Gives the number of regions found, or -1.
int run_scan(Scan scan) { return ioctl(opened.page_map, _IOWR('f', 16, Scan), &scan); }

// A filter may answer a system call that it does not know by killing the process.
bool may_filter_system_calls() {
  std::ifstream status("/proc/self/status");
  for (std::string line; std::getline(status, line);) {
    if (line == "Seccomp:\t0") return false;
  }
  return true;
}

// An emulated kernel may accept requests that it does not carry out.
bool notices_a_write() {
  const auto bytes = static_cast<size_t>(sysconf(_SC_PAGESIZE));
  void* page = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (page == MAP_FAILED) return false;
  const auto address = reinterpret_cast<uintptr_t>(page);
  const bool is_protected = protect_pages(address, bytes) && are_pages_untouched(address, bytes, false);
  *static_cast<volatile char*>(page) = 1;
  const bool notices = is_protected && !are_pages_untouched(address, bytes, false);
  munmap(page, bytes);
  return notices;
}

bool is_available() {
  if (opened.process == getpid()) return opened.page_map >= 0;
  opened = {getpid()};
  if (may_filter_system_calls()) return false;
  opened.faults = static_cast<int>(syscall(SYS_userfaultfd, O_CLOEXEC | kUserModeOnly));
  if (opened.faults < 0) return false;
  uffdio_api api{.api = UFFD_API, .features = kProtectsUnpopulated | kResolvesFaultsItself};
  if (ioctl(opened.faults, UFFDIO_API, &api) == 0)
    opened.page_map = open("/proc/self/pagemap", O_RDONLY | O_CLOEXEC);
  if (opened.page_map >= 0 && notices_a_write()) return true;
  if (opened.page_map >= 0) close(opened.page_map);
  close(opened.faults);
  opened = {getpid()};
  return false;
}

}  // namespace

bool protect_pages(uintptr_t address, size_t bytes) {
  uffdio_register registration{.range = {address, bytes}, .mode = kRegisterForProtection};
  // Registering comes first, as it refuses a device's memory and what another userfaultfd manages.
  if (!is_available() || ioctl(opened.faults, UFFDIO_REGISTER, &registration) != 0) return false;
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  if (madvise(reinterpret_cast<void*>(address), bytes, kPopulateWrite) == 0 &&
      run_scan({.flags = kScanProtects | kScanNeedsRegistration, .start = address, .end = address + bytes}) ==
          0)
    return true;
  release_pages(address, bytes);
  return false;
}

// A page that was discarded is absent, or the file's again.
bool are_pages_untouched(uintptr_t address, size_t bytes, bool maps_file) {
  std::array<uint64_t, 3> region{};
  return is_available() && run_scan({.flags = kScanNeedsRegistration,
                                     .start = address,
                                     .end = address + bytes,
                                     .regions = reinterpret_cast<uintptr_t>(region.data()),
                                     .region_count = 1,
                                     .max_pages = 1,
                                     .inverted = kPagePresent,
                                     .any_of = kPageWritten | kPagePresent | (maps_file ? kPageOfFile : 0),
                                     .reported = kPageWritten}) == 0;
}

void release_pages(uintptr_t address, size_t bytes) {
  uffdio_range range{address, bytes};
  if (is_available()) ioctl(opened.faults, UFFDIO_UNREGISTER, &range);
}

}  // namespace npurt
