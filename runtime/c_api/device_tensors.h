// Callers' tensors in a device's memory. Inside the library an address tells where it lies, so once such a
// tensor is checked it passes for a plain one on the host.
#pragma once

#include "backends/device.h"
#include "runtime/include/npurt.h"

namespace npurt {

// `device` is the model's, or null. Refuses a tensor whose data is not where it says, or that would have to
// be converted in the device's memory.
npurt_tensor without_device(const npurt_tensor& tensor, const Device* device);

}  // namespace npurt
