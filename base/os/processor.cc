#include "base/os/processor.h"

#include <sys/auxv.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>

#include "base/error.h"

namespace npurt {

int64_t l1_cache_bytes() { return std::max<int64_t>(sysconf(_SC_LEVEL1_DCACHE_SIZE), 0); }

#if defined(__aarch64__)
void require_processor() {}

bool has_arm_dot_product() { return (getauxval(AT_HWCAP) & HWCAP_ASIMDDP) != 0; }
bool has_arm_fp16() { return (getauxval(AT_HWCAP) & HWCAP_ASIMDHP) != 0; }
// Older C libraries have no names for these bits.
bool has_arm_i8mm() { return (getauxval(AT_HWCAP2) & (1U << 13)) != 0; }
bool has_arm_bf16() { return (getauxval(AT_HWCAP2) & (1U << 14)) != 0; }

bool system_offers_amx() { return false; }
bool request_amx() { return false; }
#else
void require_processor() {
  if (__builtin_cpu_supports("ssse3")) return;
  // Formatting might use those instructions.
  throw Error(
      ErrorCode::kUnsupported,
      "this processor lacks SSSE3, which npurt needs; in a virtual machine, choose the host's CPU model");
}

bool has_arm_dot_product() { return false; }
bool has_arm_fp16() { return false; }
bool has_arm_i8mm() { return false; }
bool has_arm_bf16() { return false; }

namespace {

// From the headers of Linux 5.16.
constexpr long kGetSupportedState = 0x1021;
constexpr long kRequestState = 0x1023;
constexpr long kTileData = 18;

}  // namespace

bool system_offers_amx() {
  static const bool kIsOffered = [] {
    uint64_t states = 0;
    return syscall(SYS_arch_prctl, kGetSupportedState, &states) == 0 && (states >> kTileData & 1) != 0;
  }();
  return kIsOffered;
}

bool request_amx() {
  static const bool kIsGranted = syscall(SYS_arch_prctl, kRequestState, kTileData) == 0;
  return kIsGranted;
}
#endif

}  // namespace npurt
