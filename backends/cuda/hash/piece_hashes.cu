#include "backends/cuda/gpu/launch.h"
#include "backends/cuda/hash/piece_hashes.h"

namespace npurt::cuda {
namespace {

using Hash = unsigned long long;

constexpr int kThreads = 256;

struct alignas(kHashedChunkBytes) Chunk {
  Hash low;
  Hash high;
};

// SplitMix64's steps. They are one-to-one, so a change to a single word always changes the sum of these.
__device__ Hash mix(Hash word, int position) {
  word += 0x9e3779b97f4a7c15ULL * static_cast<unsigned>(position + 1);
  word = (word ^ word >> 30) * 0xbf58476d1ce4e5b9ULL;
  word = (word ^ word >> 27) * 0x94d049bb133111ebULL;
  return word ^ word >> 31;
}

__global__ void __launch_bounds__(kThreads) hash_kernel(const HashedPiece* pieces, Hash* hashes) {
  begin_kernel();
  const HashedPiece piece = pieces[blockIdx.x];
  const int thread = static_cast<int>(threadIdx.x);
  const int chunks = static_cast<int>(piece.bytes / kHashedChunkBytes);
  Hash sum = 0;
  if (chunks == 0 && thread < piece.bytes) sum = mix(static_cast<unsigned char>(piece.start[thread]), thread);
#pragma unroll 4
  for (int index = thread; index < chunks; index += kThreads) {
    const Chunk chunk = reinterpret_cast<const Chunk*>(piece.start)[index];
    sum += mix(chunk.low, 2 * index) + mix(chunk.high, 2 * index + 1);
  }
  __shared__ Hash sums[kThreads];
  sums[thread] = sum;
  for (int half = kThreads / 2; half > 0; half /= 2) {
    __syncthreads();
    if (thread < half) sums[thread] += sums[thread + half];
  }
  if (thread == 0) hashes[blockIdx.x] = sums[0];
}

}  // namespace

cudaError_t hash_pieces(const HashedPiece* pieces, Long count, Hash* hashes, cudaStream_t stream) {
  return launch(hash_kernel, {count, kThreads}, stream, pieces, hashes);
}

}  // namespace npurt::cuda
