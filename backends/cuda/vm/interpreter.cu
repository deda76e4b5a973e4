// The prebuilt kernel that runs any DVM launch. Its registers are in shared memory.
#include "backends/cuda/gpu/launch.h"
#include "backends/cuda/vm/combine.h"
#include "backends/cuda/vm/interpreter.h"

namespace npurt::cuda {
namespace {

using namespace simt;

// Neighbouring threads' halves of a register are neighbours, which keeps the banks apart.
class RegisterFile {
 public:
  __device__ explicit RegisterFile(Chunk<4>* block) : own_(block + threadIdx.x) {}

  NPURT_SIMT Lanes get(int number) const {
    Lanes lanes;
    NPURT_UNROLL for (int half = 0; half < 2; ++half) {
      const Chunk<4> chunk = own_[(2 * number + half) * blockDim.x];
      NPURT_UNROLL for (int word = 0; word < 4; ++word) lanes.words[4 * half + word] = chunk.words[word];
    }
    return lanes;
  }

  NPURT_SIMT void set(int number, const Lanes& lanes) {
    NPURT_UNROLL for (int half = 0; half < 2; ++half) {
      const Word* words = lanes.words + 4 * half;
      own_[(2 * number + half) * blockDim.x] = {{words[0], words[1], words[2], words[3]}};
    }
  }

 private:
  Chunk<4>* own_;
};

template <typename Tables>
NPURT_SIMT void run_block(const Tables& tables, Word block, RegisterFile registers) {
  Thread thread(tables.geometry, tables.addresses, tables.terms, block, threadIdx.x);
  for (Word next = 0; next < tables.geometry.instructions;) {
    const Instruction instruction = tables.code[next++];
    if (instruction.op == Op::kFirstColumns) {
      thread.first_columns();
    } else if (instruction.op == Op::kNextColumns) {
      if (thread.next_columns()) next = instruction.number;
    } else if (instruction.op == Op::kCombine) {
      registers.set(instruction.result, combine(static_cast<Reduction>(instruction.number), tables.geometry,
                                                registers.get(instruction.a)));
    } else if (instruction.op == Op::kCombineLongs) {
      registers.set(instruction.result, combine_longs(static_cast<Reduction>(instruction.number),
                                                      tables.geometry, registers.get(instruction.a)));
    } else {
      thread.execute(instruction, registers);
    }
  }
}

__global__ void __launch_bounds__(kMaxThreads, 4)
    interpret_small(const __grid_constant__ SmallTables tables) {
  begin_kernel();
  run_block(tables, blockIdx.x, RegisterFile(dynamic_shared<Chunk<4>>()));
}

__global__ void __launch_bounds__(kMaxThreads)
    interpret_large(const __grid_constant__ LargeTables tables, Grid grid, char* spill) {
  begin_kernel();
  Chunk<4>* memory = spill != nullptr
                         ? reinterpret_cast<Chunk<4>*>(spill + Long{grid.register_bytes} * blockIdx.x)
                         : dynamic_shared<Chunk<4>>();
  for (Word block = blockIdx.x; block < grid.blocks; block += gridDim.x)
    run_block(tables, block, RegisterFile(memory));
}

}  // namespace

cudaError_t prepare_interpreter(int* register_bytes) {
  int device = 0;
  cudaError_t status = cudaGetDevice(&device);
  if (status == cudaSuccess)
    status = cudaDeviceGetAttribute(register_bytes, cudaDevAttrMaxSharedMemoryPerBlockOptin, device);
  *register_bytes -= 1024;  // For combine().
  for (const void* kernel :
       {reinterpret_cast<const void*>(interpret_small), reinterpret_cast<const void*>(interpret_large)}) {
    if (status == cudaSuccess)
      status = cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, *register_bytes);
  }
  return status;
}

cudaError_t interpret(const SmallTables& tables, Grid grid, cudaStream_t stream) {
  return launch(interpret_small, {grid.blocks, grid.threads, grid.register_bytes}, stream, tables);
}

cudaError_t interpret(const LargeTables& tables, Grid grid, void* spill, cudaStream_t stream) {
  const unsigned blocks = spill != nullptr && grid.blocks > kSpillingBlocks ? kSpillingBlocks : grid.blocks;
  return launch(interpret_large, {blocks, grid.threads, spill != nullptr ? 0 : grid.register_bytes}, stream,
                tables, grid, static_cast<char*>(spill));
}

}  // namespace npurt::cuda
