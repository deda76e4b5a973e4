// The prebuilt kernels for products by weights: see kLinearOp in fusion/internal_ops.h.
#pragma once

#include "backends/cuda/gpu/problem.h"

namespace npurt::cuda {

inline constexpr int kPanelColumns = 16;
inline constexpr int kRunLength = 32;  // The depths that a warp multiplies at a time.

// It loads this many runs together.
inline constexpr int kBatchRuns = 4;
inline constexpr int kBatchDepth = kBatchRuns * kRunLength;

// ---- Weights ----

// GGUF's come first, in the order of BlockType. The last two are dense rows [N, K].
enum class WeightFormat {
  kQ8_0,
  kQ4_0,
  kQ4_1,
  kQ5_0,
  kQ5_1,
  kQ4_K,
  kQ5_K,
  kQ6_K,
  kInt8,
  kInt4,
  kFloat4,
  kE4M3,
  kE5M2,
  kF16,
  kBF16
};

// Scales or zero points: [panel][group][16], or a single number.
struct GroupNumbers {
  enum class Type { kAbsent, kF32, kF16, kBF16, kE8M0, kSigned, kUnsigned };

  const char* data = nullptr;
  Type type = Type::kAbsent;
  int bits = 0;
  Long panel_stride = 0;  // 0 for a single number.
};

// As fusion/layout/quantized_layout.h and formats/quantized/blocks.h lay them out.
struct StoredWeights {
  bool has_byte_levels() const { return format <= WeightFormat::kFloat4; }

  WeightFormat format = WeightFormat::kF16;
  const char* values = nullptr;
  Long panel_bytes = 0;
  int depth = 0;
  int columns = 0;
  bool is_unsigned = false;
  simt::Divisor group;  // The depths that share a scale: a multiple of 8.
  GroupNumbers scales;
  GroupNumbers zero_points;
};

// To dense rows [N, K] of a float type.
cudaError_t widen_weights(const StoredWeights& weights, simt::Type type, char* target, cudaStream_t stream);

struct ColumnPicks {
  const char* indices = nullptr;
  Long count = 0;
  bool has_wide_indices = false;
  bool wraps_negative_indices = true;
  const char* node = nullptr;
  IndexFault* fault = nullptr;
};
// To float32 [count, K].
cudaError_t gather_columns(const StoredWeights& weights, const ColumnPicks& picks, char* target,
                           cudaStream_t stream);

// ---- Rows ----

// The left operand, and what is done to each row in turn.
struct RowSource {
  static constexpr int kWholeRow = -1;

  const char* data = nullptr;
  simt::Type type = simt::Type::kWord;
  Long stride = 0;
  int rows = 0;
  int depth = 0;
  bool is_aligned = false;  // Each row, to 16 bytes.
  float epsilon = -1;       // Of an RMS norm, unless it is negative.
  const char* factors = nullptr;
  const char* rotation = nullptr;  // Further factors, and then the Hadamard transform.
  int int8_group = 0;              // It is quantized in these: kWholeRow, or a power of two from 8 to 256.
};

// To dense rows of a float type.
cudaError_t prepare_rows(const RowSource& source, simt::Type type, char* target, cudaStream_t stream);

// ---- Results ----

struct Floats {
  char* data = nullptr;
  simt::Type type = simt::Type::kWord;
};

// In the order of kGateActivations.
enum class Gate { kSilu, kGelu, kGeluTanh, kNone };

// target = relu(gated sums + addend + bias). The target and the addend are dense.
struct ResultRows {
  int columns = 0;  // With a gate, half of the product's.
  Gate gate = Gate::kNone;
  int gate_half = 0;
  Floats target;
  Floats addend;
  Floats bias;
  bool has_relu = false;
};

// From the dense sums of a product with a gate.
cudaError_t apply_gate(Floats sums, Long rows, const ResultRows& result, cudaStream_t stream);

// ---- A product of few rows ----

// Each of up to 512 threads holds this many eights of such a row.
inline constexpr int kShortChunks = 4;
inline constexpr int kLongestShortRow = 512 * 8 * kShortChunks;

// Tensor cores take each row as a sum of narrow parts: bytes with a scale for each run, or 16-bit floats.
// Each part is a line of the operand, and a pass over the weights takes up to 16 lines.
struct RowParts {
  static constexpr int kMostLines = 16;
  enum class Kind { kBytes, kF16, kBF16 };

  Kind kind = Kind::kBytes;
  int parts = 1;
  int rows_per_pass = 1;
  int padded_depth = 0;         // To a warp's eights.
  bool is_interleaved = false;  // Each eight bytes have their even depths first, as int4's words do.
  // The rows are aligned, have whole eights up to kLongestShortRow, and are not rotated. Bytes are quantized
  // by the run or not at all, and floats not at all.
  bool is_short = false;
  // A pass has its lines, and then for bytes [pair of lines][run] of two scales and two sums.
  int line_bytes = 0;
  int scales_start = 0;
  int pair_bytes = 0;
  int pass_bytes = 0;
  char* data = nullptr;  // Null where each block makes them in its shared memory.
};

struct FewRowsProblem {
  StoredWeights weights;
  RowSource source;
  RowParts parts;
  ResultRows result;
  int multiprocessors = 1;
};

// Groups are whole runs, and with a gate each half is whole panels.
cudaError_t multiply_few_rows(const FewRowsProblem& problem, cudaStream_t stream);
// Fills problem.parts.data for that.
cudaError_t split_rows(const FewRowsProblem& problem, cudaStream_t stream);

}  // namespace npurt::cuda
