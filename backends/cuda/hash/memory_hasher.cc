#include "backends/cuda/hash/memory_hasher.h"

#include <algorithm>
#include <cstdint>

#include "backends/cuda/hash/piece_hashes.h"
#include "backends/cuda/status.h"

namespace npurt::cuda {
namespace {

constexpr size_t kPieceBytes = size_t{128} << 10;

void cut(std::span<const std::byte> rest, std::vector<HashedPiece>& pieces) {
  while (!rest.empty()) {
    const size_t to_chunk = -reinterpret_cast<uintptr_t>(rest.data()) % kHashedChunkBytes;
    size_t bytes = std::min(rest.size(), to_chunk > 0 ? to_chunk : kPieceBytes);
    if (bytes > kHashedChunkBytes) bytes -= bytes % kHashedChunkBytes;
    pieces.push_back({reinterpret_cast<const char*>(rest.data()), static_cast<Long>(bytes)});
    rest = rest.subspan(bytes);
  }
}

}  // namespace

MemoryHasher::MemoryHasher(const Device& device, std::span<const std::span<const std::byte>> stretches)
    : gpu_(device.index()) {
  std::vector<HashedPiece> pieces;
  for (const std::span<const std::byte> stretch : stretches) {
    cut(stretch, pieces);
    ends_.push_back(std::ssize(pieces));
  }
  count_ = std::ssize(pieces);
  if (count_ == 0) return;
  const int64_t table_bytes = count_ * int64_t{sizeof(HashedPiece)};
  pieces_ = device.allocate(table_bytes, Device::Memory::kDevice);
  hashes_ = device.allocate(count_ * int64_t{sizeof(uint64_t)}, Device::Memory::kPinned);
  on_gpu(gpu_, [&] {
    check(cudaMemcpyAsync(pieces_.get(), pieces.data(), table_bytes, cudaMemcpyDefault, nullptr), "copy");
    check(cudaStreamSynchronize(nullptr), "copy");
  });
}

std::vector<uint64_t> MemoryHasher::digests(void* after) {
  std::vector<uint64_t> results(ends_.size());
  if (count_ == 0) return results;
  auto* hashes = reinterpret_cast<unsigned long long*>(hashes_.get());
  on_gpu(gpu_, [&] {
    auto* stream = static_cast<cudaStream_t>(after);
    check(hash_pieces(reinterpret_cast<const HashedPiece*>(pieces_.get()), count_, hashes, stream),
          "hash memory");
    check(cudaStreamSynchronize(stream), "hash memory");
  });
  // An odd factor loses nothing, and makes the pieces' order count.
  constexpr uint64_t kFactor = 0x9e3779b97f4a7c15;
  int64_t piece = 0;
  for (size_t stretch = 0; stretch < ends_.size(); ++stretch) {
    for (; piece < ends_[stretch]; ++piece) results[stretch] = results[stretch] * kFactor + hashes[piece];
  }
  return results;
}

}  // namespace npurt::cuda
