// DLPack's capsules, for tensors that are not in the host's memory.
#pragma once

#include <nanobind/ndarray.h>

#include <memory>
#include <optional>

#include "backends/device.h"
#include "python/native/bindings.h"

namespace npurt::python {

// CUDA's number, or for any other device the one that DLPack reserves for extensions.
nb::dlpack::device dlpack_device(const Device& device);

inline bool is_on_host(int device_type) {
  return device_type == nb::device::cpu::value || device_type == nb::device::cuda_host::value;
}

struct CapsuleContents {
  const nb::dlpack::dltensor& tensor;
  bool is_read_only;
};

// Valid as long as the capsule, which stays unused. Empty for any other object, and for a used capsule.
std::optional<CapsuleContents> look_into(nb::handle capsule);

// `owner` keeps all that the tensor points to, and may be dropped on any thread without the GIL.
nb::object make_capsule(const nb::dlpack::dltensor& tensor, std::shared_ptr<const void> owner,
                        bool is_versioned);

}  // namespace npurt::python
