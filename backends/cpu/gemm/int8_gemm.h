// The blocks of an int8 product: the body of the integer matmul and convolution.
//
// The tile multiplies the bytes as they are, and zero points are taken out of the sums afterwards:
// sum (a - za)(b - zb) = sum a b - za sum b - zb sum (a - za).
#pragma once

#include "backends/cpu/gemm/int8_output.h"
#include "backends/cpu/gemm/outlier_split.h"
#include "backends/cpu/gemm/product_driver.h"
#include "backends/cpu/gemm/saturation_analysis.h"
#include "backends/cpu/gemm/simd/int8_panels.h"
#include "backends/cpu/gemm/simd/segment_sums.h"
#include "backends/cpu/kernels.h"
#include "backends/cpu/weight_analysis.h"
#include "graph/ops/quantized/quantized.h"

namespace npurt::cpu {

// For each item, c[rows, columns] = a[rows, depth] x b[depth, columns]. The depth runs over fours of
// channels, and within each over taps.
struct Int8GemmShape {
  int64_t items = 1;
  int64_t rows = 1;
  int64_t channels = 1;  // Of one group.
  int64_t taps = 1;
  int64_t columns = 1;
  int64_t groups = 1;  // Each has whole panels.
  bool blocked_result = false;

  Walk a_rows;    // Over all items, in words.
  Shape a_steps;  // [groups][steps]
  Walk b_items;   // In panels.
};

// Whether the tile takes bytes of this dtype only with their top bits flipped.
inline bool needs_flip(DType dtype) { return (dtype == DType::kI8) != (kUnsignedShift != 0); }

class Int8Gemm {
 public:
  // For a QuantMatMul or QuantConv. `a_dtype` is that of a before any flip. `measures_segments` needs int8
  // rows whose steps are consecutive words.
  Int8Gemm(const PreparedStep& step, const BindContext& context, Int8GemmShape shape, DType a_dtype,
           bool measures_segments = false);

  // Null unless Left::squares would be of use.
  const SegmentKernels* segments() const { return segments_; }
  int64_t flops() const;
  int64_t scratch_bytes() const { return carve(nullptr).bytes; }

  // As the tile reads it.
  int32_t zero_point(std::byte* const* buffers) const;

  struct Left {
    const uint8_t* a;                   // Flipped where need be.
    float scale = 1;                    // Of all of it.
    const float* row_scales = nullptr;  // Only where there is one item.
    const uint16_t* squares = nullptr;  // Of its segments, where they are to be used.
  };
  void run(const Left& left, const RunContext& context);

 private:
  struct Columns;
  struct SortedBlock;
  struct Scratch {
    Columns* columns;
    SortedBlock* sorted;
    int16_t* segment_starts;
    int64_t* rows;
    int32_t* row_sums;
    int32_t* sums;
    std::byte* tile;
    OutlierSplit::Scratch split;
    std::byte* epilogue;
    int64_t bytes;
  };
  struct Task {
    const Left& left;
    Epilogue::Region region;
    std::byte* const* buffers;
    Scratch scratch;
  };

  Scratch carve(std::byte* scratch) const;
  void read_columns(const Task& task, int64_t first_b_panel) const;
  void multiply_block(Int8ProductArgs& args, const SaturationAnalysis& analysis, int64_t panel, int64_t step,
                      SortedBlock& sorted) const;
  void multiply_sorted(Int8ProductArgs args, const SaturationAnalysis::Block& block,
                       SortedBlock& sorted) const;
  void multiply_by_segments(const Task& task, Int8ProductArgs args, int64_t panel, int64_t step) const;
  std::optional<OutlierSplit::Block> prepare_rows(const Task& task, const Int8ProductArgs& args,
                                                  int64_t first_b_panel, int64_t step) const;
  void multiply_split(const Task& task, const OutlierSplit::Block& block, const Int8ProductArgs& args,
                      int64_t first_b_panel, int64_t panel, int64_t step) const;
  void multiply(const Task& task) const;
  void finish_panel(const Task& task, int64_t panel, int32_t* sums) const;

  Int8GemmShape shape_;
  ProductDriver driver_;
  Int8PanelKernels kernels_;
  const SegmentKernels* segments_;
  DType a_dtype_;
  BoundInput b_;
  int64_t steps_;
  int64_t panels_;
  Int8Output output_;
  int64_t block_steps_;
  WeightAnalysis<SaturationAnalysis> analysis_;
  std::optional<OutlierSplit> split_;
  std::vector<int8_t> ones_;  // A panel whose product with a row is the row's sum.
  std::optional<SaturationAnalysis> ones_analysis_;
};

}  // namespace npurt::cpu
