#include "python/native/dlpack.h"

#include <utility>

namespace npurt::python {
namespace {

constexpr int32_t kExtensionDevice = 12;
constexpr uint64_t kReadOnlyFlag = 1;

// DLManagedTensor.
struct LegacyTensor {
  static constexpr const char* kName = "dltensor";

  nb::dlpack::dltensor tensor;
  void* context = nullptr;
  void (*deleter)(LegacyTensor*) = nullptr;
};

// DLManagedTensorVersioned.
struct VersionedTensor {
  static constexpr const char* kName = "dltensor_versioned";

  uint32_t major = 1;
  uint32_t minor = 0;
  void* context = nullptr;
  void (*deleter)(VersionedTensor*) = nullptr;
  uint64_t flags = 0;
  nb::dlpack::dltensor tensor;
};

// A consumer renames the capsule, and then calls the deleter itself.
template <typename Managed>
Managed* unused_tensor(PyObject* capsule) {
  if (PyCapsule_IsValid(capsule, Managed::kName) == 0) return nullptr;
  return static_cast<Managed*>(PyCapsule_GetPointer(capsule, Managed::kName));
}

template <typename Managed>
nb::object capsule_of(const nb::dlpack::dltensor& tensor, std::shared_ptr<const void> owner) {
  struct Owning : Managed {
    std::shared_ptr<const void> owner;
  };
  auto* owning = new Owning{{}, std::move(owner)};
  owning->tensor = tensor;
  owning->context = owning;
  owning->deleter = [](Managed* managed) { delete static_cast<Owning*>(managed); };
  PyObject* capsule = PyCapsule_New(static_cast<Managed*>(owning), Managed::kName, [](PyObject* self) {
    if (auto* managed = unused_tensor<Managed>(self)) managed->deleter(managed);
  });
  if (capsule != nullptr) return nb::steal(capsule);
  delete owning;
  throw nb::python_error();
}

}  // namespace

nb::dlpack::device dlpack_device(const Device& device) {
  const bool is_cuda = device.name == "cuda" || device.name.starts_with("cuda:");
  return {is_cuda ? nb::device::cuda::value : kExtensionDevice, device.index()};
}

std::optional<CapsuleContents> look_into(nb::handle capsule) {
  if (const auto* legacy = unused_tensor<LegacyTensor>(capsule.ptr())) return {{legacy->tensor, false}};
  const auto* versioned = unused_tensor<VersionedTensor>(capsule.ptr());
  if (versioned == nullptr || versioned->major != 1) return std::nullopt;
  return {{versioned->tensor, (versioned->flags & kReadOnlyFlag) != 0}};
}

nb::object make_capsule(const nb::dlpack::dltensor& tensor, std::shared_ptr<const void> owner,
                        bool is_versioned) {
  return is_versioned ? capsule_of<VersionedTensor>(tensor, std::move(owner))
                      : capsule_of<LegacyTensor>(tensor, std::move(owner));
}

}  // namespace npurt::python
