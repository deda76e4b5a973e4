// npurt.DeviceArray: an output in a device's memory, which other libraries take through DLPack.
#pragma once

#include <memory>
#include <span>

#include "formats/tensor.h"
#include "python/native/block_pool.h"
#include "python/native/dlpack.h"
#include "runtime/include/npurt.h"

namespace npurt::python {

// It is dense, and complete by the time Python sees it. It needs neither its session nor its model.
struct DeviceArray {
  std::shared_ptr<LentBlock> block;
  nb::dlpack::device device;
  DType dtype;
  Shape sizes;
};

// A dense one. It points to `sizes`.
npurt_tensor tensor_on_device(DType dtype, std::span<const int64_t> sizes, void* data);

}  // namespace npurt::python
