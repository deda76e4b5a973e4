#include "formats/tensor.h"

#include <algorithm>

#include "base/aligned_buffer.h"
#include "base/error.h"

namespace npurt {
namespace {

Tensor uninitialised(DType dtype, Shape shape) {
  auto buffer = std::make_shared<AlignedBuffer>(byte_size(dtype, element_count(shape)));
  return {dtype, std::move(shape), buffer->data(), buffer};
}

}  // namespace

Tensor Tensor::allocate(DType dtype, Shape shape) {
  Tensor tensor = uninitialised(dtype, std::move(shape));
  std::memset(tensor.data, 0, tensor.bytes().size());
  return tensor;
}

Tensor Tensor::copy_of(DType dtype, Shape shape, std::span<const std::byte> bytes) {
  if (const int64_t needed = byte_size(dtype, element_count(shape)); needed != std::ssize(bytes)) {
    fail(ErrorCode::kInvalidArgument, "{} {} takes {} bytes, but {} were given", dtype_name(dtype),
         shape_text(shape), needed, bytes.size());
  }
  Tensor tensor = uninitialised(dtype, std::move(shape));
  std::copy(bytes.begin(), bytes.end(), tensor.data);
  return tensor;
}

}  // namespace npurt
