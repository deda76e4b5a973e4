#include "formats/stored_tensor.h"

#include "base/aligned_buffer.h"
#include "formats/convert.h"

namespace npurt {
namespace {

Layout column_major() { return {{1}, {0}}; }

}  // namespace

StoredTensor as_stored(const Tensor& tensor) {
  return {describe(tensor.dtype, tensor.shape), tensor.data, tensor.owner};
}

StoredTensor store_as(const Tensor& tensor, const StorageDesc& desc) {
  return store_as(as_stored(tensor), desc);
}

StoredTensor store_as(const StoredTensor& stored, const StorageDesc& desc, ThreadPool* pool) {
  const Conversion conversion(stored.desc, desc);
  const int64_t bytes = storage_bytes(desc);
  const auto buffer = std::make_shared<AlignedBuffer>(bytes);
  conversion.run(std::span(stored.data, storage_bytes(stored.desc)), std::span(buffer->data(), bytes), pool);
  return {desc, buffer->data(), buffer};
}

bool is_column_major(const StorageDesc& desc) { return desc.layout == column_major() && !is_plain(desc); }

StoredTensor transposed(const StoredTensor& matrix) {
  const StorageDesc& desc = matrix.desc;
  const Shape sizes{desc.base_sizes[1], desc.base_sizes[0]};
  const StorageDesc by_columns = describe(desc.dtype, sizes, column_major());
  const bool is_by_columns = is_plain(desc) && !is_plain(by_columns);
  return {is_by_columns ? by_columns : describe(desc.dtype, sizes), matrix.data, matrix.owner};
}

Tensor to_plain(const StoredTensor& stored) {
  const StorageDesc& desc = stored.desc;
  if (!is_plain(desc)) return to_plain(store_as(stored, describe(desc.dtype, desc.base_sizes)));
  return {desc.dtype, desc.base_sizes, const_cast<std::byte*>(stored.data), stored.owner};
}

}  // namespace npurt
