// The prebuilt kernel that runs any DVM launch.
#pragma once

#include "backends/cuda/gpu/problem.h"

namespace npurt::cuda {

// The most shared memory that a block of the interpreter may take for registers, after asking for it.
cudaError_t prepare_interpreter(int* register_bytes);

inline constexpr int kSpillingBlocks = 256;

struct Grid {
  unsigned blocks;
  unsigned threads;
  int register_bytes;  // Of one block.
};

cudaError_t interpret(const simt::SmallTables& tables, Grid grid, cudaStream_t stream);
// `spill` is null, or holds the registers of kSpillingBlocks in place of shared memory.
cudaError_t interpret(const simt::LargeTables& tables, Grid grid, void* spill, cudaStream_t stream);

}  // namespace npurt::cuda
