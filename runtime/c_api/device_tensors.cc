#include "runtime/c_api/device_tensors.h"

#include "base/error.h"
#include "runtime/c_api/caller_layout.h"

namespace npurt {

npurt_tensor without_device(const npurt_tensor& tensor, const Device* device) {
  constexpr auto kInvalid = ErrorCode::kInvalidArgument;
  if (device == nullptr) return tensor;
  const bool has_data = tensor.data != nullptr && tensor.byte_size > 0;
  if (tensor.device != NPURT_DEVICE_ACCELERATOR) {
    if (has_data && device->holds(tensor.data))
      fail(kInvalid, "its `data` is in the device's memory; set `device` to NPURT_DEVICE_ACCELERATOR");
    return tensor;
  }
  const auto* data = static_cast<const std::byte*>(tensor.data);
  if (has_data && !(device->holds(data) && device->holds(data + tensor.byte_size - 1)))
    fail(kInvalid,
         "its `data` is not in the device's memory; for the host's, set `device` to NPURT_DEVICE_HOST");

  npurt_tensor plain = tensor;
  plain.device = NPURT_DEVICE_HOST;
  const Format format = checked_format(plain);
  if (base_format(format) != format || (plain.strides != nullptr && !layout_of(plain).is_plain) ||
      reinterpret_cast<uintptr_t>(data) % byte_size(checked_dtype(plain), 1) != 0) {
    fail(ErrorCode::kUnsupported,
         "a tensor in the device's memory must be plain, dense and aligned for its dtype");
  }
  return plain;
}

}  // namespace npurt
