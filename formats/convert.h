// Moves a tensor from one layout to another.
#pragma once

#include <cstddef>
#include <memory>
#include <span>

#include "base/thread_pool.h"
#include "formats/storage_desc.h"
#include "formats/strided_view.h"

namespace npurt {

// A conversion worked out once for given sizes. Running it allocates nothing.
class Conversion {
 public:
  // Both sides have the same dtype and base sizes.
  Conversion(const StorageDesc& from, const StorageDesc& to);
  // A view has the other side's dtype. One that is written must not overlap itself.
  Conversion(const StridedView& from, const StorageDesc& to);
  Conversion(const StorageDesc& from, const StridedView& to);

  // Each span is exactly its side's storage; a view's only has to hold the view, and whatever else it
  // holds is left alone. The two must not overlap. The target's padding is zeroed.
  void run(std::span<const std::byte> source, std::span<std::byte> target, ThreadPool* pool = nullptr) const;

 private:
  struct Plan;
  std::shared_ptr<const Plan> plan_;
};

}  // namespace npurt
