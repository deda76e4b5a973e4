// A tensor in any layout, with its descriptor. Weights are held as these.
#pragma once

#include <cstddef>
#include <memory>

#include "formats/storage_desc.h"
#include "formats/tensor.h"

namespace npurt {

class ThreadPool;

struct StoredTensor {
  StorageDesc desc;
  const std::byte* data = nullptr;
  std::shared_ptr<const void> owner;
};

// Shares the elements.
StoredTensor as_stored(const Tensor& tensor);
StoredTensor store_as(const Tensor& tensor, const StorageDesc& desc);
StoredTensor store_as(const StoredTensor& stored, const StorageDesc& desc, ThreadPool* pool = nullptr);

// Whether it is a matrix that lies column after column, and so is not plain.
bool is_column_major(const StorageDesc& desc);
// Of a plain or column-major matrix. Shares the elements.
StoredTensor transposed(const StoredTensor& matrix);

// Shares the elements where they are plain already; they may then be read-only.
Tensor to_plain(const StoredTensor& stored);

}  // namespace npurt
