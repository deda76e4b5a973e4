// Moves a tensor from one layout to another.
#pragma once

#include <cstddef>
#include <span>

#include "base/thread_pool.h"
#include "formats/storage_desc.h"

namespace npurt {

// A conversion worked out once for given sizes. Running it allocates nothing.
class Conversion {
 public:
  // Both sides have the same dtype and base sizes.
  Conversion(const StorageDesc& from, const StorageDesc& to);

  // Each span is exactly its side's storage. The target's padding is zeroed.
  void run(std::span<const std::byte> source, std::span<std::byte> target, ThreadPool* pool = nullptr) const;
};

}  // namespace npurt
