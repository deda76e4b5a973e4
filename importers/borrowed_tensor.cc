#include "importers/borrowed_tensor.h"

#include <algorithm>

#include "base/error.h"

namespace npurt {

Tensor tensor_over(DType dtype, const Shape& shape, SharedBytes data) {
  auto& [bytes, owner] = data;
  if (const int64_t needed = byte_size(dtype, element_count(shape)); needed != std::ssize(bytes)) {
    fail(ErrorCode::kInvalidModel, "{} {} takes {} bytes, but the tensor holds {}", dtype_name(dtype),
         shape_text(shape), needed, bytes.size());
  }
  const bool aligned = reinterpret_cast<uintptr_t>(bytes.data()) % std::max(dtype_bits(dtype) / 8, 1) == 0;
  if (owner && aligned && !bytes.empty() && dtype != DType::kBool) {
    return {dtype, shape, const_cast<std::byte*>(bytes.data()), std::move(owner)};
  }
  Tensor copy = Tensor::copy_of(dtype, shape, bytes);
  if (dtype == DType::kBool) {
    // Kernels rely on a bool being 0 or 1.
    for (std::byte& byte : copy.bytes()) byte = std::byte{byte != std::byte{0}};
  }
  return copy;
}

}  // namespace npurt
