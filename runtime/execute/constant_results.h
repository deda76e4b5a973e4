// What a plan computes from constants alone, such as weights in another dtype or on a device.
#pragma once

#include <memory>
#include <vector>

#include "runtime/execute/buffer.h"
#include "runtime/plans/buffer_lifetimes.h"

namespace npurt {

// Where each value's buffer is on each side, in the forms that kernels take.
struct BufferTables {
  std::vector<std::byte*> host;
  std::vector<Location> device;  // Empty without one.

  Location at(bool on_device, ValueId buffer) const {
    return on_device ? device[buffer] : Location{nullptr, host[buffer]};
  }
  void set(ValueId buffer, Location location) {
    if (location.on_device()) {
      device[buffer] = location;
    } else {
      host[buffer] = location.address();
    }
  }
};

// The results of Stage::kOnce. On a device, the first session to bind a variant makes them and all share
// them. On the host they count toward a session's memory, so each has its own.
struct ConstantResults {
  bool is_made = false;
  BySide<Buffer> memory;
  BufferTables buffers;
  std::vector<std::shared_ptr<const void>> holds;  // See shared_constants.h.
};

}  // namespace npurt
