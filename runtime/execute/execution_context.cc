#include "runtime/execute/execution_context.h"

#include <algorithm>

namespace npurt {

ExecutionContext::ExecutionContext(int threads, const Device* device) : pool(threads) {
  if (device != nullptr) link.emplace(*device, pool);
}

void ExecutionContext::copy_now(Location to, Location from, int64_t bytes) {
  if (to.on_device() || from.on_device()) return link->complete([&] { link->copy(to, from, bytes); });
  std::copy_n(from.address(), bytes, to.address());
}

}  // namespace npurt
