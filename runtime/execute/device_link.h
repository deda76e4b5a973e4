// A session's link to its device: the queue, and copies that pass through pinned memory.
#pragma once

#include <memory>
#include <vector>

#include "backends/device.h"
#include "runtime/execute/buffer.h"

namespace npurt {

class DeviceLink {
 public:
  DeviceLink(const Device& device, ThreadPool& pool)
      : device_(device), pool_(pool), queue_(device.open_queue()) {}

  const Device& device() const { return device_; }
  Queue& queue() const { return *queue_; }

  // Runs `work` inside the queue. Nothing is left in flight after it, even where it throws.
  void complete(FunctionRef<void()> work);

  // A source on the host may change at once. A target on the host is written by the next finish().
  void copy(Location to, Location from, int64_t bytes);
  void finish();
  void await_downloads() {
    if (!downloads_.empty()) finish();
  }

 private:
  struct Download {
    std::byte* target;
    const std::byte* staged;
    int64_t bytes;
  };

  std::span<std::byte> stage(int64_t bytes);
  void copy_on_host(std::byte* target, const std::byte* source, int64_t bytes);

  const Device& device_;
  ThreadPool& pool_;
  std::unique_ptr<Queue> queue_;
  std::shared_ptr<std::byte> pinned_;
  int64_t pinned_in_use_ = 0;
  std::vector<Download> downloads_;
};

}  // namespace npurt
