#include "runtime/execute/device_link.h"

#include <algorithm>
#include <cstring>

#include "base/checked.h"

namespace npurt {
namespace {

// Pinning is slow, so a large tensor goes through in pieces.
constexpr int64_t kPinnedBytes = int64_t{8} << 20;
constexpr int64_t kTaskBytes = int64_t{256} << 10;

}  // namespace

void DeviceLink::complete(FunctionRef<void()> work) {
  queue_->enter([&] {
    try {
      work();
      finish();
    } catch (...) {
      downloads_.clear();
      pinned_in_use_ = 0;
      try {
        queue_->finish();
      } catch (const Error&) {
        // The first error is the cause.
      }
      throw;
    }
  });
}

// Room for all of `bytes`, or for a piece.
std::span<std::byte> DeviceLink::stage(int64_t bytes) {
  if (!pinned_) pinned_ = device_.allocate(kPinnedBytes, Device::Memory::kPinned);
  if (pinned_in_use_ == kPinnedBytes) finish();
  const std::span room(pinned_.get() + pinned_in_use_, std::min(bytes, kPinnedBytes - pinned_in_use_));
  pinned_in_use_ += round_up(std::ssize(room), Device::kBlockAlignment);
  return room;
}

void DeviceLink::copy_on_host(std::byte* target, const std::byte* source, int64_t bytes) {
  pool_.run(ceil_div(bytes, kTaskBytes), [&](int64_t task, int /*worker*/) {
    const int64_t first = task * kTaskBytes;
    std::memcpy(target + first, source + first, std::min(kTaskBytes, bytes - first));
  });
}

void DeviceLink::copy(Location to, Location from, int64_t bytes) {
  if (bytes == 0) return;
  if (!to.on_device() && !from.on_device()) return copy_on_host(to.address(), from.address(), bytes);
  if (to.on_device() && from.on_device()) return queue_->copy(to, from, bytes);
  for (int64_t done = 0; done < bytes;) {
    const std::span<std::byte> staged = stage(bytes - done);
    if (to.on_device()) {
      copy_on_host(staged.data(), (from + done).address(), std::ssize(staged));
      queue_->copy(to + done, {nullptr, staged.data()}, std::ssize(staged));
    } else {
      queue_->copy({nullptr, staged.data()}, from + done, std::ssize(staged));
      downloads_.push_back({(to + done).address(), staged.data(), std::ssize(staged)});
    }
    done += std::ssize(staged);
  }
}

void DeviceLink::finish() {
  queue_->finish();
  for (const Download& download : downloads_) copy_on_host(download.target, download.staged, download.bytes);
  downloads_.clear();
  pinned_in_use_ = 0;
}

}  // namespace npurt
