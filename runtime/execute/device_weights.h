// What a device's plan computes from constants alone, and the kinds of memory that it is kept in.
#pragma once

#include <array>
#include <mutex>
#include <vector>

#include "runtime/execute/device_buffer.h"

namespace npurt {

// Where each value's buffer is. Index 0 is the host and 1 the device, as with Step::on_device.
using SidedBuffers = std::array<std::vector<std::byte*>, 2>;
// What a stage leaves for the later ones, on each side.
using KeptMemory = std::array<DeviceBuffer, 2>;

// The results of Stage::kOnce. The first session to bind a variant makes them, and all share them.
struct DeviceWeights {
  std::mutex mutex;
  KeptMemory memory;
  SidedBuffers buffers;  // Empty until they are made.
};

}  // namespace npurt
