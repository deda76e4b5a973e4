// The inner loops of all matrix products, in one table. The products, their test and their benchmark read it.
#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include "backends/cpu/gemm/simd/register_tile.h"
#include "base/isa.h"
#include "formats/quantized/blocks.h"

namespace npurt::cpu {

// With so few rows, reading b is all the work.
inline constexpr int64_t kFewRows = 24;
// No block of float32 is deeper.
inline constexpr int64_t kMaxBlockDepth = 4096;

// The largest piece of a product that suits the caches, and how ProductDriver may cut it.
struct CacheBlock {
  int64_t rows;
  int64_t panels;
  int64_t depth;
  // Blocks begin at their multiples.
  int64_t row_unit = 1;
  int64_t depth_unit = 1;
  int64_t task_flops;        // The least work that is worth handing to a thread.
  bool whole_tiles = false;  // A tile's panels stay together, even if that leaves threads without work.
  bool keeps_rows = false;   // Its rows meet all the columns before the next rows are read.
};

// c = a x b
struct ProductTypes {
  DType a;
  DType b;
  DType c;
  std::optional<BlockType> blocks;  // What the bytes of b hold, if they are blocks.
};

struct MicroKernel {
  std::string_view name;
  Isa features;  // That it needs.
  ProductTypes types;
  RegisterTile tile;
  CacheBlock (*block)(int64_t rows, int64_t depth);
};

// Each gives the best row that `isa` runs. They are several, so that a trimmed build links only those rows
// that its ops may ask for.
MicroKernel float_micro_kernel(Isa isa);
MicroKernel int8_micro_kernel(Isa isa);
// `a` is float32, or int8 that is quantized in blocks. Whether there is one does not depend on `isa`.
std::optional<MicroKernel> weight_only_micro_kernel(DType a, DType b, Isa isa);
// The rows are int8, with a scale for each run.
MicroKernel block_micro_kernel(BlockType b, Isa isa);
// Both factors are rounded to `half`. Most processors have none.
std::optional<MicroKernel> half_micro_kernel(DType half, Isa isa);

// Every row that `isa` runs, once for each of its types of b.
std::vector<MicroKernel> micro_kernels(Isa isa);

}  // namespace npurt::cpu
