// Between Python's arrays and the C API's tensors. Everything here needs the GIL.
// NumPy holds one element narrower than a byte in each byte, and npurt packs them.
#pragma once

#include <nanobind/ndarray.h>

#include <optional>
#include <span>

#include "formats/tensor.h"
#include "python/native/bindings.h"
#include "runtime/include/npurt.h"

namespace npurt::python {

// `dtype` is a numpy.dtype.
DType dtype_from_numpy(nb::handle dtype);
// NumPy's or ml_dtypes' name.
const char* numpy_name(DType dtype);
// Of whole bytes.
DType dtype_from_dlpack(nb::dlpack::dtype given);
nb::dlpack::dtype dlpack_dtype(DType dtype);

bool is_numpy_array(nb::handle object);
// Calls a function of npurt._arrays, whose BufferError becomes an Error.
nb::object ask_for_array(const char* helper, const nb::tuple& arguments);
nb::tuple tuple_of(std::span<const int64_t> sizes);

// Reads a NumPy array, a DLPack producer or capsule, or whatever numpy.asarray takes. It copies only where
// the C API cannot read in place: for negative or fractional strides, another byte order or narrow elements.
class BorrowedArray {
 public:
  // Python's numbers and lists, which have no dtype, take `preferred` where that loses no integer.
  // The tensor is valid until the next call or release().
  const npurt_tensor& borrow(nb::handle object, std::optional<DType> preferred = std::nullopt);
  void release() { array_.reset(); }
  bool is_copy() const { return is_copy_; }

 private:
  nb::object array_;
  bool is_copy_ = false;
  Shape sizes_;
  Shape strides_;
  npurt_tensor tensor_ = NPURT_TENSOR_INIT;
};

// Shares the object's elements where they are dense and aligned, and else copies them. The result may be
// dropped on any thread.
Tensor shared_tensor(nb::handle object);

// A new NumPy array for the library to write.
class ResultArray {
 public:
  ResultArray(DType dtype, std::span<const int64_t> sizes);

  const npurt_tensor& tensor() const { return tensor_; }
  // Once the tensor is written.
  nb::object finish() &&;

 private:
  nb::object array_;
  npurt_tensor tensor_ = NPURT_TENSOR_INIT;
};

inline std::span<const int64_t> sizes_of(const npurt_tensor& tensor) {
  return {tensor.sizes, static_cast<size_t>(tensor.rank)};
}

nb::object copy_to_array(const npurt_tensor& tensor);

}  // namespace npurt::python
