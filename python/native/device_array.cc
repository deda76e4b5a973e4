#include "python/native/device_array.h"

#include <fmt/ranges.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>

#include <algorithm>
#include <optional>
#include <utility>

#include "python/native/arrays.h"

namespace npurt::python {
namespace {

using NumberPair = std::pair<int, int>;

// DLPack's number for it. No stream at all means the same.
constexpr intptr_t kDefaultStream = 1;

NumberPair device_of(const DeviceArray& array) { return {array.device.device_type, array.device.device_id}; }

nb::object export_array(const DeviceArray& array, std::optional<intptr_t> stream,
                        std::optional<NumberPair> max_version, std::optional<NumberPair> device,
                        std::optional<bool> copy) {
  if (copy == true || (device && *device != device_of(array)))
    throw nb::buffer_error("a DeviceArray is only shared; take it on its own device, and copy that");
  if (dtype_bits(array.dtype) < 8) throw nb::buffer_error("its elements are narrower than a byte");

  const auto users = stream.value_or(kDefaultStream) == kDefaultStream ? LentBlock::Users::kDefaultQueue
                                                                       : LentBlock::Users::kAnyQueue;
  array.block->users = std::max(array.block->users.load(), users);

  struct Exported {
    DeviceArray array;
    Shape strides;
  };
  const auto owner = std::make_shared<Exported>(Exported{array, Shape(array.sizes.size(), 1)});
  for (int64_t axis = std::ssize(array.sizes) - 1; axis > 0; --axis)
    owner->strides[axis - 1] = owner->strides[axis] * std::max<int64_t>(array.sizes[axis], 1);
  return make_capsule({.data = array.block->memory.get(),
                       .device = array.device,
                       .ndim = static_cast<int32_t>(array.sizes.size()),
                       .dtype = dlpack_dtype(array.dtype),
                       .shape = owner->array.sizes.data(),
                       .strides = owner->strides.data()},
                      owner, max_version && max_version->first >= 1);
}

}  // namespace

npurt_tensor tensor_on_device(DType dtype, std::span<const int64_t> sizes, void* data) {
  npurt_tensor tensor = NPURT_TENSOR_INIT;
  tensor.device = NPURT_DEVICE_ACCELERATOR;
  tensor.dtype = static_cast<int32_t>(dtype);
  tensor.rank = static_cast<int32_t>(sizes.size());
  tensor.sizes = sizes.data();
  tensor.data = data;
  tensor.byte_size = byte_size(dtype, element_count(sizes));
  return tensor;
}

void bind_device_array(nb::module_& module) {
  nb::class_<DeviceArray>(module, "DeviceArray", "An output in a GPU's memory. Take it with from_dlpack.")
      .def_prop_ro("shape", [](const DeviceArray& array) { return tuple_of(array.sizes); })
      .def_prop_ro("dtype", [](const DeviceArray& array) { return numpy_name(array.dtype); })
      .def("__dlpack_device__", device_of)
      .def("__dlpack__", export_array, nb::kw_only(), nb::arg("stream") = nb::none(),
           nb::arg("max_version") = nb::none(), nb::arg("dl_device") = nb::none(),
           nb::arg("copy") = nb::none())
      // NumPy would otherwise make an array of one object.
      .def(
          "__array__",
          [](const DeviceArray&, const nb::args&, const nb::kwargs&) {
            throw nb::type_error("a DeviceArray is not in the host's memory; run with a NumPy array in out=");
          })
      .def("__repr__", [](const DeviceArray& array) {
        return fmt::format("<npurt.DeviceArray {} [{}] on GPU {}>", numpy_name(array.dtype),
                           fmt::join(array.sizes, ","), array.device.device_id);
      });
}

}  // namespace npurt::python
