// All the instructions that CUDA's C++ has no name for. NVRTC reads this too. The tests' emulator has a
// header of its own in this one's place.
#pragma once

#include "backends/simt/machine.h"

namespace npurt::cuda {

using simt::kWarp;
using simt::Type;
using simt::Word;

// From compute capability 9.0 a kernel may start while the one before it still runs, once that has allowed
// it.
NPURT_SIMT void allow_next_kernel() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}

// So each thread must call this before it writes anything, or reads what a kernel writes.
NPURT_SIMT void await_last_kernel() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

NPURT_SIMT void begin_kernel() {
  allow_next_kernel();
  await_last_kernel();
}

// Into the second-level cache, so they may come before the wait.
NPURT_SIMT void prefetch_line(const void* address) {
  asm volatile("prefetch.global.L2 [%0];" ::"l"(address));
}

// For a whole warp. Both are multiples of 16, and `bytes` may be 0 or less.
NPURT_SIMT void prefetch_bytes(const char* start, int bytes) {
#if __CUDA_ARCH__ >= 900
  if (threadIdx.x % kWarp == 0 && bytes > 0)
    asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(start), "r"(bytes));
#else
  for (int offset = threadIdx.x % kWarp * 64; offset < bytes; offset += kWarp * 64)
    prefetch_line(start + offset);
#endif
}

// The block's shared memory whose size the launch gives.
template <typename Element>
NPURT_SIMT Element* dynamic_shared() {
  extern __shared__ __align__(16) char all_dynamic_shared[];
  return reinterpret_cast<Element*>(all_dynamic_shared);
}

// To about 2^-22, and subnormal results are 0.
NPURT_SIMT float fast_exp2(float x) {
  float result;
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(result) : "f"(x));
  return result;
}

NPURT_SIMT Word shared_address(const void* pointer) {
  return static_cast<Word>(__cvta_generic_to_shared(pointer));
}

// Of 16 bytes into shared memory, or else of zeros.
NPURT_SIMT void start_copy(void* target, const void* source, bool reads) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(shared_address(target)), "l"(source),
               "r"(reads ? 16 : 0)
               : "memory");
}

// The thread's own.
NPURT_SIMT void await_copies() { asm volatile("cp.async.wait_all;" ::: "memory"); }

// Four matrices of 8 x 8; each eight lanes name the rows of one.
template <bool kTransposed>
NPURT_SIMT void load_matrices(Word (&parts)[4], const void* row) {
  if constexpr (kTransposed) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(parts[0]), "=r"(parts[1]), "=r"(parts[2]), "=r"(parts[3])
                 : "r"(shared_address(row))
                 : "memory");
  } else {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(parts[0]), "=r"(parts[1]), "=r"(parts[2]), "=r"(parts[3])
                 : "r"(shared_address(row))
                 : "memory");
  }
}

#define NPURT_MMA(type)                                                      \
  asm("mma.sync.aligned.m16n8k16.row.col.f32." type "." type                 \
      ".f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
      : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])           \
      : "r"(left[0]), "r"(left[1]), "r"(left[2]), "r"(left[3]), "r"(right[0]), "r"(right[1]))

// [16, 16] times [16, 8]. Lane l has the rows l / 4 and 8 below of `left` and `sums`, and the column l / 4 of
// `right`. It has the depths from 2 (l % 4) and 8 further, and the sums' columns from 2 (l % 4), in pairs.
template <Type kType>
NPURT_SIMT void multiply(float (&sums)[4], const Word (&left)[4], const Word* right) {
  if constexpr (kType == Type::kF16) {
    NPURT_MMA("f16");
  } else {
    NPURT_MMA("bf16");
  }
}

#undef NPURT_MMA

// The same for [16, 32] times [32, 8] in int8, with fours of depths from 4 (l % 4) and 16 further.
NPURT_SIMT void multiply_bytes(int (&sums)[4], const Word (&left)[4], const Word* right) {
  asm("mma.sync.aligned.m16n8k32.row.col.s32.s8.s8.s32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, "
      "{%0, %1, %2, %3};"
      : "+r"(sums[0]), "+r"(sums[1]), "+r"(sums[2]), "+r"(sums[3])
      : "r"(left[0]), "r"(left[1]), "r"(left[2]), "r"(left[3]), "r"(right[0]), "r"(right[1]));
}

// Counts a block in, with what its threads wrote before their last barrier. The last of `blocks` gets true,
// sees what all wrote, and leaves the counter 0.
NPURT_SIMT bool count_arrival(unsigned* counter, unsigned blocks) {
  unsigned before;
  asm volatile("atom.acq_rel.gpu.global.inc.u32 %0, [%1], %2;"
               : "=r"(before)
               : "l"(counter), "r"(blocks - 1)
               : "memory");
  return before == blocks - 1;
}

}  // namespace npurt::cuda
