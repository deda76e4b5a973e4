// A place in memory: its space, a handle, and an offset from that.
#pragma once

#include <cstddef>
#include <cstdint>

namespace npurt {

class Device;

// On a device, the handle is one that Device::allocate() gave or that a caller passed. The runtime adds only
// to the offset, so such memory need not have flat addresses.
struct Location {
  const Device* device = nullptr;  // Null for the host.
  std::byte* handle = nullptr;
  int64_t offset = 0;

  bool on_device() const { return device != nullptr; }
  // For the host's memory, and for a device that knows its own addresses to be flat.
  std::byte* address() const { return handle + offset; }

  Location operator+(int64_t bytes) const { return {device, handle, offset + bytes}; }
  bool operator==(const Location&) const = default;
};

}  // namespace npurt
