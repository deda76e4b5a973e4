// A caller's tensor for one run: an input or a buffer for an output, on the host or on the model's device.
#pragma once

#include "backends/device.h"
#include "python/native/arrays.h"
#include "python/native/device_array.h"

namespace npurt::python {

// Where a session runs. Both are null for the CPU.
struct SessionPlace {
  const Device* device = nullptr;
  void* queue = nullptr;
};

class RunTensor {
 public:
  enum class Use { kRead, kWrite };

  // A producer on the device makes the session's queue wait for the tensor; a bare capsule does not. The
  // result is valid until the next call or release().
  const npurt_tensor& borrow(nb::handle object, DType preferred, Use use, const SessionPlace& place);
  void release();

 private:
  const npurt_tensor& borrow_own(const DeviceArray& array, const SessionPlace& place);
  const npurt_tensor& borrow_foreign(const nb::dlpack::dltensor& given, const SessionPlace& place);

  BorrowedArray on_host_;
  nb::object owner_;
  Shape sizes_;
  npurt_tensor tensor_ = NPURT_TENSOR_INIT;
};

}  // namespace npurt::python
