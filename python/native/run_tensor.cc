#include "python/native/run_tensor.h"

#include "base/error.h"

namespace npurt::python {
namespace {

void check_same_device(nb::dlpack::device given, const SessionPlace& place) {
  if (place.device == nullptr) {
    fail(ErrorCode::kUnsupported,
         "it lies in a device's memory; copy it to the host, or load the model with device=\"cuda\"");
  }
  const nb::dlpack::device own = dlpack_device(*place.device);
  if (given.device_type != own.device_type) {
    fail(ErrorCode::kUnsupported, "it lies in DLPack's device type {}, which the device '{}' does not read",
         given.device_type, place.device->name);
  }
  if (given.device_id != own.device_id) {
    fail(ErrorCode::kInvalidArgument, "it is in the memory of GPU {}, and the model is on GPU {}",
         given.device_id, own.device_id);
  }
}

bool is_dense(const nb::dlpack::dltensor& tensor) {
  int64_t stride = 1;
  for (int axis = tensor.ndim - 1; tensor.strides != nullptr && axis >= 0; --axis) {
    if (tensor.shape[axis] > 1 && tensor.strides[axis] != stride) return false;
    stride *= tensor.shape[axis];
  }
  return true;
}

// A capsule or a NumPy array.
nb::object exported(nb::handle object, DType preferred, RunTensor::Use use, const SessionPlace& place) {
  if (PyCapsule_CheckExact(object.ptr())) return nb::borrow(object);
  if (use == RunTensor::Use::kRead && is_numpy_array(object)) return nb::borrow(object);
  nb::object where = nb::none();
  if (place.device != nullptr) {
    const nb::dlpack::device own = dlpack_device(*place.device);
    where = nb::make_tuple(own.device_type, own.device_id, reinterpret_cast<uintptr_t>(place.queue));
  }
  return use == RunTensor::Use::kRead
             ? ask_for_array("array_or_capsule", nb::make_tuple(object, numpy_name(preferred), where))
             : ask_for_array("writable_array_or_capsule", nb::make_tuple(object, where));
}

}  // namespace

const npurt_tensor& RunTensor::borrow(nb::handle object, DType preferred, Use use,
                                      const SessionPlace& place) {
  if (nb::isinstance<DeviceArray>(object)) {
    owner_ = nb::borrow(object);
    return borrow_own(nb::cast<const DeviceArray&>(object), place);
  }
  owner_ = exported(object, preferred, use, place);
  const std::optional<CapsuleContents> contents = look_into(owner_);
  if (contents && use == Use::kWrite && contents->is_read_only)
    fail(ErrorCode::kInvalidArgument, "it is read-only");
  if (contents && !is_on_host(contents->tensor.device.device_type))
    return borrow_foreign(contents->tensor, place);
  const npurt_tensor& tensor = on_host_.borrow(owner_);
  if (use == Use::kWrite && on_host_.is_copy()) {
    fail(ErrorCode::kUnsupported,
         "npurt does not write to negative strides, the other byte order or elements narrower than a byte");
  }
  return tensor;
}

void RunTensor::release() {
  on_host_.release();
  owner_.reset();
}

const npurt_tensor& RunTensor::borrow_own(const DeviceArray& array, const SessionPlace& place) {
  check_same_device(array.device, place);
  if (!await_users(*array.block, *place.device, place.queue))
    fail(ErrorCode::kInternal, "the GPU cannot be waited for, perhaps as another thread records a graph");
  return tensor_ = tensor_on_device(array.dtype, array.sizes, array.block->memory.get());
}

const npurt_tensor& RunTensor::borrow_foreign(const nb::dlpack::dltensor& given, const SessionPlace& place) {
  check_same_device(given.device, place);
  sizes_.assign(given.shape, given.shape + given.ndim);
  const bool is_empty = element_count(sizes_) == 0;
  if (!is_empty && !is_dense(given))
    fail(ErrorCode::kUnsupported, "a tensor in the device's memory must be contiguous; make such a copy");
  if (!is_empty && given.data == nullptr)
    fail(ErrorCode::kInvalidArgument, "it has elements, but no memory that holds them");
  void* data = is_empty ? nullptr : static_cast<char*>(given.data) + given.byte_offset;
  return tensor_ = tensor_on_device(dtype_from_dlpack(given.dtype), sizes_, data);
}

}  // namespace npurt::python
