// The prebuilt kernels, as the host launches them. Strides count elements.
#pragma once

#include <cuda_runtime_api.h>

#include "backends/simt/machine.h"

namespace npurt::cuda {

using simt::Long;

// ---- The DVM ----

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

// ---- Windows ----

inline constexpr int kWindowAxes = 3;

// Images are dense, with their channels last. Fewer axes are filled up at the front.
struct WindowProblem {
  struct Axis {
    Long input = 1, output = 1, kernel = 1, stride = 1, dilation = 1, pad_begin = 0, pad_end = 0;
  };
  Axis axes[kWindowAxes];
  Long batch = 1;
  Long input_channels = 1;
  Long output_channels = 1;
  Long groups = 1;
  simt::Type type = simt::Type::kWord;  // Of all operands.
  const char* input = nullptr;
  const char* weights = nullptr;
  char* output = nullptr;
};

enum class Pooling { kMax, kAverage, kAverageWithPadding };

cudaError_t pool(const WindowProblem& problem, Pooling pooling, cudaStream_t stream);
// One thread for each result, for what cuDNN has no engine for.
cudaError_t convolve_directly(const WindowProblem& problem, bool transposed, cudaStream_t stream);

// Whether it has groups of 1, 2, 4 or 8 channels on both sides, and the other sizes that the next one takes.
bool has_narrow_groups(const WindowProblem& problem);
// Not transposed. `bias` may be null, and all addresses are multiples of 16.
cudaError_t convolve_narrow_groups(const WindowProblem& problem, const char* bias, bool has_relu,
                                   cudaStream_t stream);

// ---- Attention ----

struct AttentionProblem {
  // [batch, heads, rows, columns]. `sharing` query heads read one of its heads.
  struct Matrices {
    char* data = nullptr;
    Long strides[4] = {};
    int sharing = 1;
    simt::Type type = simt::Type::kWord;
  };
  Matrices q, k, v, mask, result;
  int batch, heads, queries, keys, depth, value_depth;
  float scale;
  Long last_key;  // That the first query sees; each later one sees one more.
  bool zero_empty_rows;
  bool keep_nan;
  bool mask_selects;
};

// Any float types and strides.
cudaError_t attend(const AttentionProblem& problem, cudaStream_t stream);

inline constexpr int kMaxTensorCoreDepth = 128;
// All have one 16-bit type and rows that are dense and aligned to 16 bytes. The mask has that type or
// float32, and any strides.
cudaError_t attend_on_tensor_cores(const AttentionProblem& problem, cudaStream_t stream);

// ---- Gather ----

// In pinned memory, where the host finds it after the run.
struct IndexFault {
  const char* node;  // The host's pointer; null while there is no fault.
  Long index;
  Long length;
};

inline constexpr int kMaxGatherAxes = 8;

// The result is a dense list of slices, one for each position along the walked axes, of which the first is
// the fastest. At each, a tuple of indices gives the position along the picked ones. The data's strides count
// slices.
struct GatherProblem {
  struct Walked {
    Long size, data_stride, index_stride;
  };
  struct Picked {
    Long size, data_stride;
  };
  Walked walked[kMaxGatherAxes];
  Picked picked[kMaxGatherAxes];
  int walked_count = 0;
  int picked_count = 0;
  Long slice_bytes = 0;
  bool has_wide_indices = false;
  bool wraps_negative_indices = true;
  const char* data = nullptr;
  const char* indices = nullptr;
  char* result = nullptr;
  const char* node = nullptr;
  IndexFault* fault = nullptr;
};

cudaError_t gather(const GatherProblem& problem, cudaStream_t stream);

// ---- Trials ----

// Adds to the 64-bit `counter` how many of the floats are NaN or infinite.
cudaError_t add_non_finite_count(simt::Type type, const char* data, Long items, void* counter,
                                 cudaStream_t stream);

}  // namespace npurt::cuda
