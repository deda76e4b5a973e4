#include "python/native/arrays.h"

#define NPY_NO_DEPRECATED_API NPY_1_7_API_VERSION
#include <nanobind/ndarray.h>
#include <numpy/arrayobject.h>

#include <algorithm>
#include <array>

#include "base/error.h"
#include "python/native/dlpack.h"
#include "runtime/include/npurt.hpp"

namespace npurt::python {
namespace {

static_assert(std::is_same_v<npy_intp, int64_t>, "NumPy's sizes are passed on as they are");

using Code = nb::dlpack::dtype_code;

struct ElementType {
  DType dtype;
  const char* name;
  Code code;  // DLPack's.
  char kind;  // NumPy's, or 0 for a type of ml_dtypes.
};

constexpr auto kElementTypes = std::to_array<ElementType>({
    {DType::kF32, "float32", Code::Float, 'f'},
    {DType::kI64, "int64", Code::Int, 'i'},
    {DType::kI32, "int32", Code::Int, 'i'},
    {DType::kI16, "int16", Code::Int, 'i'},
    {DType::kI8, "int8", Code::Int, 'i'},
    {DType::kU8, "uint8", Code::UInt, 'u'},
    {DType::kU16, "uint16", Code::UInt, 'u'},
    {DType::kU32, "uint32", Code::UInt, 'u'},
    {DType::kU64, "uint64", Code::UInt, 'u'},
    {DType::kBool, "bool", Code::Bool, 'b'},
    {DType::kF16, "float16", Code::Float, 'f'},
    {DType::kF64, "float64", Code::Float, 'f'},
    {DType::kBF16, "bfloat16", Code::Bfloat, 0},
    {DType::kF8E4M3FN, "float8_e4m3fn", Code::Float8_E4M3FN, 0},
    {DType::kF8E4M3FNUZ, "float8_e4m3fnuz", Code::Float8_E4M3FNUZ, 0},
    {DType::kF8E5M2, "float8_e5m2", Code::Float8_E5M2, 0},
    {DType::kF8E5M2FNUZ, "float8_e5m2fnuz", Code::Float8_E5M2FNUZ, 0},
    {DType::kF8E8M0, "float8_e8m0fnu", Code::Float8_E8M0FNU, 0},
    {DType::kF4E2M1, "float4_e2m1fn", Code::Float4_E2M1FN, 0},
    {DType::kI4, "int4", Code::Int, 0},
    {DType::kU4, "uint4", Code::UInt, 0},
    {DType::kI2, "int2", Code::Int, 0},
    {DType::kU2, "uint2", Code::UInt, 0},
});

// Not when the module loads, so that the commands start without NumPy.
void import_numpy() {
  if (PyArray_ImportNumPyAPI() < 0) throw nb::python_error();
}

nb::object owned(PyObject* object) {
  if (object == nullptr) throw nb::python_error();
  return nb::steal(object);
}

PyArrayObject* as_array(nb::handle array) { return reinterpret_cast<PyArrayObject*>(array.ptr()); }

nb::object helper_named(const char* name) {
  // Importing may release the GIL, so it must not happen under the lock of a static's initialiser.
  static nb::handle helpers;
  if (!helpers) helpers = nb::module_::import_("npurt._arrays").release();
  return helpers.attr(name);
}

nb::handle numpy_dtype(DType dtype) {
  static std::array<nb::handle, 256> known;  // Never freed, as Python may be gone by then.
  nb::handle& found = known[static_cast<size_t>(dtype)];
  if (!found) found = helper_named("dtype_named")(numpy_name(dtype)).release();
  return found;
}

// A view of `data`, or without it a new dense array.
nb::object make_array(DType dtype, std::span<const int64_t> sizes, const int64_t* strides = nullptr,
                      void* data = nullptr) {
  auto* descr = reinterpret_cast<PyArray_Descr*>(numpy_dtype(dtype).inc_ref().ptr());
  return owned(PyArray_NewFromDescr(&PyArray_Type, descr, static_cast<int>(sizes.size()), sizes.data(),
                                    strides, data, 0, nullptr));
}

nb::object array_from_dlpack(nb::handle capsule) {
  using Imported = nb::ndarray<nb::ro>;
  auto imported = std::make_unique<Imported>();
  if (!nb::try_cast(capsule, *imported, false))
    fail(ErrorCode::kInvalidArgument, "the capsule holds no DLPack tensor, or has been used already");
  if (!is_on_host(imported->device_type()))
    fail(ErrorCode::kUnsupported, "it lies in a device's memory; copy it to the host");
  const DType dtype = dtype_from_dlpack(imported->dtype());
  if (imported->data() == nullptr && imported->size() > 0)
    fail(ErrorCode::kInvalidArgument, "it has elements, but no memory that holds them");
  Shape strides(imported->stride_ptr(), imported->stride_ptr() + imported->ndim());
  for (int64_t& stride : strides) stride *= dtype_bits(dtype) / 8;
  nb::object array = make_array(dtype, {imported->shape_ptr(), imported->ndim()}, strides.data(),
                                const_cast<void*>(imported->data()));
  nb::capsule owner(imported.release(), [](void* held) noexcept { delete static_cast<Imported*>(held); });
  if (PyArray_SetBaseObject(as_array(array), owner.release().ptr()) < 0) throw nb::python_error();
  return array;
}

nb::object array_from(nb::handle object, std::optional<DType> preferred) {
  if (PyArray_Check(object.ptr())) return nb::borrow(object);
  if (PyCapsule_CheckExact(object.ptr())) return array_from_dlpack(object);
  const nb::object found =
      ask_for_array("array_or_capsule", nb::make_tuple(object, preferred ? numpy_name(*preferred) : ""));
  return PyArray_Check(found.ptr()) ? found : array_from_dlpack(found);
}

bool is_readable_in_place(PyArrayObject* array) {
  if (PyArray_ISBYTESWAPPED(array)) return false;
  if (PyArray_IS_C_CONTIGUOUS(array)) return true;
  for (int axis = 0; axis < PyArray_NDIM(array); ++axis) {
    const int64_t stride = PyArray_STRIDE(array, axis);
    if (PyArray_DIM(array, axis) > 1 && (stride < 0 || stride % PyArray_ITEMSIZE(array) != 0)) return false;
  }
  return true;
}

void pack(uint8_t* bytes, int64_t count, int bits) {
  for (int64_t index = 0; index < count; ++index) {
    const int shift = static_cast<int>(index * bits % 8);
    const int element = bytes[index] & ((1 << bits) - 1);
    uint8_t& target = bytes[index * bits / 8];
    target = shift == 0 ? element : target | (element << shift);
  }
}

void unpack(uint8_t* bytes, int64_t count, int bits) {
  for (int64_t index = count - 1; index >= 0; --index)
    bytes[index] = (bytes[index * bits / 8] >> (index * bits % 8)) & ((1 << bits) - 1);
}

npurt_tensor dense_tensor(DType dtype, PyArrayObject* array) {
  npurt_tensor tensor = NPURT_TENSOR_INIT;
  tensor.dtype = static_cast<int32_t>(dtype);
  tensor.rank = PyArray_NDIM(array);
  tensor.sizes = PyArray_DIMS(array);
  tensor.data = PyArray_DATA(array);
  tensor.byte_size = byte_size(dtype, PyArray_SIZE(array));
  return tensor;
}

}  // namespace

DType dtype_from_numpy(nb::handle dtype) {
  import_numpy();
  if (!PyArray_DescrCheck(dtype.ptr())) throw nb::type_error("expected a numpy.dtype");
  const auto* descr = reinterpret_cast<PyArray_Descr*>(dtype.ptr());
  constexpr std::string_view kPrefix = "ml_dtypes.";
  const std::string_view name = descr->typeobj->tp_name;
  for (const ElementType& type : kElementTypes) {
    const bool matches =
        descr->type_num < NPY_USERDEF
            ? type.kind == descr->kind && dtype_bits(type.dtype) == 8 * PyDataType_ELSIZE(descr)
            : name.starts_with(kPrefix) && name.substr(kPrefix.size()) == type.name;
    if (matches) return type.dtype;
  }
  fail(ErrorCode::kUnsupported, "npurt has no dtype '{}'", nb::str(dtype).c_str());
}

const char* numpy_name(DType dtype) {
  return std::ranges::find(kElementTypes, dtype, &ElementType::dtype)->name;
}

DType dtype_from_dlpack(nb::dlpack::dtype given) {
  const auto* type = std::ranges::find_if(kElementTypes, [&](const ElementType& candidate) {
    return candidate.code == static_cast<Code>(given.code) && dtype_bits(candidate.dtype) == given.bits;
  });
  if (type == kElementTypes.end() || given.lanes != 1 || given.bits < 8) {
    fail(ErrorCode::kUnsupported, "npurt does not read DLPack's type {} of {}x{} bits", given.code,
         given.lanes, given.bits);
  }
  return type->dtype;
}

nb::dlpack::dtype dlpack_dtype(DType dtype) {
  const Code code = std::ranges::find(kElementTypes, dtype, &ElementType::dtype)->code;
  return {static_cast<uint8_t>(code), static_cast<uint8_t>(dtype_bits(dtype)), 1};
}

bool is_numpy_array(nb::handle object) {
  import_numpy();
  return PyArray_Check(object.ptr());
}

nb::object ask_for_array(const char* helper, const nb::tuple& arguments) {
  try {
    return owned(PyObject_CallObject(helper_named(helper).ptr(), arguments.ptr()));
  } catch (const nb::python_error& error) {
    if (!error.matches(PyExc_BufferError)) throw;
    fail(ErrorCode::kInvalidArgument, "{}", nb::str(error.value()).c_str());
  }
}

nb::tuple tuple_of(std::span<const int64_t> sizes) {
  nb::list numbers;
  for (const int64_t size : sizes) numbers.append(size);
  return nb::tuple(numbers);
}

const npurt_tensor& BorrowedArray::borrow(nb::handle object, std::optional<DType> preferred) {
  import_numpy();
  array_ = array_from(object, preferred);
  const DType dtype = dtype_from_numpy(reinterpret_cast<PyObject*>(PyArray_DESCR(as_array(array_))));
  const int bits = dtype_bits(dtype);
  is_copy_ = bits < 8 || !is_readable_in_place(as_array(array_));
  if (is_copy_) array_ = helper_named("dense_copy")(array_);

  PyArrayObject* array = as_array(array_);
  if (bits < 8) pack(static_cast<uint8_t*>(PyArray_DATA(array)), PyArray_SIZE(array), bits);
  tensor_ = dense_tensor(dtype, array);
  // Another thread may reshape the array in place while the GIL is released.
  sizes_.assign(tensor_.sizes, tensor_.sizes + tensor_.rank);
  tensor_.sizes = sizes_.data();
  if (PyArray_IS_C_CONTIGUOUS(array)) return tensor_;

  strides_.clear();
  int64_t reach = 1;
  for (int axis = 0; axis < tensor_.rank; ++axis) {
    strides_.push_back(sizes_[axis] > 1 ? PyArray_STRIDE(array, axis) / PyArray_ITEMSIZE(array) : 0);
    reach += (sizes_[axis] - 1) * strides_.back();
  }
  tensor_.strides = strides_.data();
  tensor_.byte_size = byte_size(dtype, reach);
  return tensor_;
}

Tensor shared_tensor(nb::handle object) {
  const std::shared_ptr<BorrowedArray> array(new BorrowedArray, [](BorrowedArray* held) {
    if (!nb::is_alive()) return;
    const WithGil gil;
    delete held;
  });
  const npurt_tensor& source = array->borrow(object);
  const auto dtype = static_cast<DType>(source.dtype);
  Shape shape(source.sizes, source.sizes + source.rank);
  const bool is_aligned = reinterpret_cast<uintptr_t>(source.data) % byte_size(dtype, 1) == 0;
  if (source.strides == nullptr && is_aligned && source.byte_size > 0)
    return {dtype, std::move(shape), static_cast<std::byte*>(source.data), array};
  Tensor copy = Tensor::allocate(dtype, std::move(shape));
  npu::convert(source, npu::tensor(source.dtype, copy.shape, copy.data, copy.bytes().size()));
  return copy;
}

ResultArray::ResultArray(DType dtype, std::span<const int64_t> sizes) {
  import_numpy();
  array_ = make_array(dtype, sizes);
  tensor_ = dense_tensor(dtype, as_array(array_));
}

nb::object ResultArray::finish() && {
  if (const int bits = dtype_bits(static_cast<DType>(tensor_.dtype)); bits < 8)
    unpack(static_cast<uint8_t*>(tensor_.data), PyArray_SIZE(as_array(array_)), bits);
  return std::move(array_);
}

nb::object copy_to_array(const npurt_tensor& tensor) {
  ResultArray result(static_cast<DType>(tensor.dtype), sizes_of(tensor));
  if (tensor.strides != nullptr) {
    npu::convert(tensor, result.tensor());
  } else {
    std::copy_n(static_cast<const char*>(tensor.data), result.tensor().byte_size,
                static_cast<char*>(result.tensor().data));
  }
  return std::move(result).finish();
}

}  // namespace npurt::python
