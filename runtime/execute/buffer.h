// Memory that knows its space: the host's, or a device's.
#pragma once

#include <algorithm>
#include <memory>

#include "backends/device.h"
#include "base/aligned_buffer.h"

namespace npurt {

// Uninitialised, and grown on demand.
class Buffer {
 public:
  // Makes room for `bytes` on `device`, or on the host where that is null. As with AlignedBuffer, the old
  // block and its contents go first; so no queued work may still use it.
  void reserve(int64_t bytes, const Device* device) {
    if (device != device_ || (device != nullptr && bytes > size_)) *this = {};
    if (device == nullptr) return host_.reserve(bytes);
    if (block_) return;
    block_ = device->allocate(std::max<int64_t>(bytes, 1), Device::Memory::kDevice);
    size_ = std::max<int64_t>(bytes, 1);
    device_ = device;
  }

  const Device* device() const { return device_; }
  Location start() const { return {device_, block_ ? block_.get() : host_.data()}; }
  int64_t size() const { return block_ ? size_ : host_.size(); }

 private:
  AlignedBuffer host_;
  const Device* device_ = nullptr;
  std::shared_ptr<std::byte> block_;
  int64_t size_ = 0;
};

}  // namespace npurt
