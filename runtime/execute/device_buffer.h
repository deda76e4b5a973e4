// Uninitialised memory that grows on demand, on a device or on the host.
#pragma once

#include <memory>

#include "backends/device.h"
#include "base/aligned_buffer.h"

namespace npurt {

class DeviceBuffer {
 public:
  // Makes room for `bytes` on `device`, or on the host where that is null. As with AlignedBuffer, the old
  // block and its contents go first; so no queued work may still use it.
  void reserve(int64_t bytes, const Device* device) {
    if (device == nullptr) {
      block_.reset();
      return host_.reserve(bytes);
    }
    if (block_ && bytes <= size_) return;
    *this = {};
    size_ = std::max<int64_t>(bytes, 1);
    block_ = device->allocate(size_, Device::Memory::kDevice);
  }

  std::byte* data() const { return block_ ? block_.get() : host_.data(); }
  int64_t size() const { return block_ ? size_ : host_.size(); }

 private:
  AlignedBuffer host_;
  std::shared_ptr<std::byte> block_;
  int64_t size_ = 0;
};

}  // namespace npurt
