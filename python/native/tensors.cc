// Storage formats and quantization of single arrays.
#include <fmt/ranges.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <algorithm>

#include "base/error.h"
#include "formats/format.h"
#include "formats/quantized/quantize.h"
#include "python/native/arrays.h"
#include "runtime/include/npurt.hpp"

namespace npurt::python {
namespace {

npurt_tensor in_format(npurt_tensor tensor, const std::string& name, int64_t c0) {
  const std::optional<Format> format = format_from_name(name);
  if (!format) {
    std::vector<std::string_view> names;
    for (const Format known : named_formats()) names.push_back(format_name(known));
    fail(ErrorCode::kInvalidArgument, "there is no format '{}'; the formats are {}", name,
         fmt::join(names, ", "));
  }
  tensor.format = static_cast<int32_t>(*format);
  tensor.c0 = c0;
  return tensor;
}

nb::object converted(const npurt_tensor& source, const npurt_tensor& target, ResultArray result) {
  {
    const WithoutGil released;
    npu::convert(source, target);
  }
  return std::move(result).finish();
}

nb::object to_format(nb::handle array, const std::string& format, int64_t c0) {
  BorrowedArray borrowed;
  const npurt_tensor& source = borrowed.borrow(array);
  npurt_tensor target = in_format(source, format, c0);
  target.strides = nullptr;
  ResultArray result(static_cast<DType>(source.dtype), npu::storage_sizes(target));
  target.data = result.tensor().data;
  target.byte_size = result.tensor().byte_size;
  return converted(source, target, std::move(result));
}

nb::object from_format(nb::handle array, const std::string& format, const Shape& sizes, int64_t c0) {
  const Tensor stored = shared_tensor(array);
  const npurt_tensor source = in_format(
      npu::tensor(static_cast<int32_t>(stored.dtype), sizes, stored.data, stored.bytes().size()), format, c0);
  if (const Shape expected = npu::storage_sizes(source); expected != stored.shape) {
    fail(ErrorCode::kInvalidArgument,
         "{} {} in {} has the sizes {}, but the array has {}; check `shape` and `c0`",
         dtype_name(stored.dtype), shape_text(sizes), format, shape_text(expected), shape_text(stored.shape));
  }
  ResultArray result(stored.dtype, sizes);
  const npurt_tensor target = result.tensor();
  return converted(source, target, std::move(result));
}

nb::object array_of(const Tensor& tensor) {
  return copy_to_array(
      npu::tensor(static_cast<int32_t>(tensor.dtype), tensor.shape, tensor.data, tensor.bytes().size()));
}

nb::tuple quantize(nb::handle array, const std::string& mode, nb::handle dtype, int64_t group_size,
                   nb::handle factors) {
  const Quantizer quantizer(quant_mode_named(mode), dtype_from_numpy(dtype), group_size);
  const Tensor source = shared_tensor(array);
  const Tensor given = factors.is_none() ? Tensor() : shared_tensor(factors);
  const Tensor* used = factors.is_none() ? nullptr : &given;
  const Quantizer::Result result = [&] {
    const WithoutGil released;
    return quantizer(source, used);
  }();
  return nb::make_tuple(array_of(result.values), array_of(result.scales));
}

nb::object dequantize(nb::handle values, nb::handle scales, const std::string& mode, nb::handle dtype,
                      int64_t group_size) {
  const Quantizer::Result stored{shared_tensor(values), shared_tensor(scales)};
  const Quantizer quantizer(quant_mode_named(mode), stored.values.dtype, group_size);
  const DType wanted = dtype_from_numpy(dtype);
  return array_of([&] {
    const WithoutGil released;
    return quantizer.restore(stored, wanted);
  }());
}

}  // namespace

void bind_tensors(nb::module_& module) {
  module.def("to_format", to_format);
  module.def("from_format", from_format);
  module.def("quantize", quantize, nb::arg(), nb::arg(), nb::arg(), nb::arg(), nb::arg().none());
  module.def("dequantize", dequantize);
}

}  // namespace npurt::python
