// Hashes stretches of the GPU's memory in one launch, by which a caller tells whether they have changed.
#pragma once

#include <memory>
#include <span>
#include <vector>

#include "backends/device.h"

namespace npurt::cuda {

class MemoryHasher : public Device::Hasher {
 public:
  MemoryHasher(const Device& device, std::span<const std::span<const std::byte>> stretches);

  std::vector<uint64_t> digests(void* after) override;

 private:
  int gpu_;
  int64_t count_ = 0;                  // Of pieces.
  std::vector<int64_t> ends_;          // Of each stretch's pieces.
  std::shared_ptr<std::byte> pieces_;  // On the GPU.
  std::shared_ptr<std::byte> hashes_;  // Pinned.
};

}  // namespace npurt::cuda
