#include "formats/stored_tensor.h"

#include "base/aligned_buffer.h"
#include "formats/convert.h"

namespace npurt {
namespace {

std::shared_ptr<AlignedBuffer> converted(const StoredTensor& from, const StorageDesc& to) {
  const Conversion conversion(from.desc, to);
  const int64_t bytes = storage_bytes(to);
  auto buffer = std::make_shared<AlignedBuffer>(bytes);
  conversion.run(std::span(from.data, storage_bytes(from.desc)), std::span(buffer->data(), bytes));
  return buffer;
}

}  // namespace

StoredTensor as_stored(const Tensor& tensor) {
  return {describe(tensor.dtype, tensor.shape), tensor.data, tensor.owner};
}

StoredTensor store_as(const Tensor& tensor, const StorageDesc& desc) {
  const auto buffer = converted(as_stored(tensor), desc);
  return {desc, buffer->data(), buffer};
}

Tensor to_plain(const StoredTensor& stored) {
  const StorageDesc& desc = stored.desc;
  if (is_plain(desc)) return {desc.dtype, desc.base_sizes, const_cast<std::byte*>(stored.data), stored.owner};
  const auto buffer = converted(stored, describe(desc.dtype, desc.base_sizes));
  return {desc.dtype, desc.base_sizes, buffer->data(), buffer};
}

}  // namespace npurt
