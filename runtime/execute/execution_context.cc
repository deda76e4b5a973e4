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

void ExecutionContext::copy_rows_now(Rows to, Rows from, int64_t rows, int64_t bytes) {
  if (rows == 0 || bytes == 0) return;
  const auto suits_device = [&](const Rows& side) { return side.start.on_device() || side.pitch == bytes; };
  if ((!to.start.on_device() && !from.start.on_device()) || !suits_device(to) || !suits_device(from)) {
    for (int64_t row = 0; row < rows; ++row)
      copy_now(to.start + row * to.pitch, from.start + row * from.pitch, bytes);
    return;
  }
  if (to.start.device != from.start.device) arenas[1].reserve(rows * bytes, space(true));
  link->complete([&] {
    const Rows dense{arenas[1].start(), bytes};
    const Rows source = from.start.on_device() ? from : dense;
    const Rows target = to.start.on_device() ? to : dense;
    if (!from.start.on_device()) link->copy(dense.start, from.start, rows * bytes);
    link->queue().copy_rows(target.start, target.pitch, source.start, source.pitch, rows, bytes);
    if (!to.start.on_device()) link->copy(to.start, dense.start, rows * bytes);
  });
}

// A device doubles a few zeros from the host.
void ExecutionContext::zero_now(Location start, int64_t bytes) {
  if (!start.on_device()) return static_cast<void>(std::fill_n(start.address(), bytes, std::byte{0}));
  std::vector<std::byte> zeros(std::min<int64_t>(bytes, 1 << 16));
  link->complete([&] {
    link->copy(start, {nullptr, zeros.data()}, std::ssize(zeros));
    for (int64_t done = std::ssize(zeros); done < bytes; done *= 2)
      link->copy(start + done, start, std::min(done, bytes - done));
  });
}

}  // namespace npurt
