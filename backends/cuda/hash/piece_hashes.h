// Hashes pieces of the GPU's memory, one in each block.
#pragma once

#include "backends/cuda/gpu/problem.h"

namespace npurt::cuda {

inline constexpr int kHashedChunkBytes = 16;

// Aligned whole chunks, or fewer bytes than one has.
struct HashedPiece {
  const char* start;
  Long bytes;
};

cudaError_t hash_pieces(const HashedPiece* pieces, Long count, unsigned long long* hashes,
                        cudaStream_t stream);

}  // namespace npurt::cuda
