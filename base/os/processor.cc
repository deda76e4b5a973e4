#include "base/os/processor.h"

#include <sys/auxv.h>
#include <unistd.h>

#include <algorithm>

namespace npurt {

int64_t l1_cache_bytes() { return std::max<int64_t>(sysconf(_SC_LEVEL1_DCACHE_SIZE), 0); }

bool has_arm_dot_product() {
#if defined(__aarch64__)
  return (getauxval(AT_HWCAP) & HWCAP_ASIMDDP) != 0;
#else
  return false;
#endif
}

}  // namespace npurt
