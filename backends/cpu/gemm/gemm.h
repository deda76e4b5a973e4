// The blocks of a float32 product: the body of matmul and of every dense convolution.
//
// Each element is one chain of multiply-adds in the order of the depth, so neither the blocks nor the
// thread count change a bit of it. With HalfWeights it is a sum for each block of the depth, and those blocks
// depend on the depth alone.
#pragma once

#include <memory>

#include "backends/cpu/gemm/product_driver.h"
#include "backends/cpu/walk.h"

namespace npurt::cpu {

class HalfWeights;

// For each item, c[rows, columns] = bias + a[rows, depth] x b[depth, columns].
struct GemmShape {
  int64_t items = 1;
  int64_t rows = 1;
  int64_t depth = 1;
  int64_t columns = 1;
  int64_t groups = 1;      // Each has an equal share of the columns, and its own `depth` elements of a.
  bool is_ragged = false;  // As in ProductSizes.

  Walk a_rows;     // Over all items.
  Shape a_depths;  // [groups][depth]; empty where they are 0, 1, 2...
  // In place of those two, Operands::compute_a gives each block of a. There is one group then.
  bool computes_a = false;

  Walk b_items;
  int64_t b_panel_stride = 0;  // For b in panels. At 0, b is plain and has the strides below.
  int64_t b_depth_stride = 0;
  int64_t b_column_stride = 0;
};

// Every pixel of an image, whose pixels are `lanes` floats, times packed weights.
GemmShape pointwise_shape(const Shape& input, int64_t item_stride, int64_t lanes, int64_t columns);

class Gemm {
 public:
  // Writes a region's rows, for `depth` elements from `first` on, as panels of 16 depths.
  using ComputeA =
      FunctionRef<void(const Epilogue::Region&, int64_t first, int64_t depth, const Panels<float>& a)>;

  struct Operands {
    const float* a;
    const float* b;
    const float* bias = nullptr;  // Padded to whole panels.
    float* workspace = nullptr;   // Of workspace_bytes().
    float* raw_output = nullptr;  // Without an epilogue: [item][panel][row][16].
    const ComputeA* compute_a = nullptr;
  };

  // Whether a group begins or ends inside a panel. The epilogue must not be direct then.
  static bool splits_panels(const GemmShape& shape);

  // `half`, from half_weights(), stands in for b.
  Gemm(GemmShape shape, const Epilogue* epilogue, Isa isa, int threads,
       std::shared_ptr<const HalfWeights> half = nullptr);

  const ProductDriver& driver() const { return driver_; }
  std::string_view micro_kernel() const { return micro_kernel_; }
  int64_t flops() const { return driver_.flops(); }
  int64_t scratch_bytes() const;
  int64_t workspace_bytes() const;

  void run(const Operands& operands, const RunContext& context) const;
  // Any rows and panels of one item, on this thread.
  void run_strip(const Operands& operands, const Epilogue::Region& strip, const RunContext& context) const;
  // A region of a ragged product, whose b is in panels. Each item has its own b, and none has an epilogue.
  void run_ragged_region(const Operands& operands, const Epilogue::Region& region, const Panels<float>& out,
                         std::byte* scratch) const;

 private:
  struct Scratch {
    int64_t* rows;
    float* computed;
    float* packed;
    float* partial;
    std::byte* tile;
    std::byte* epilogue;
    int64_t bytes;
  };

  Scratch carve(std::byte* scratch) const;
  void pack_all(const Operands& operands, const RunContext& context) const;
  void run_region(const Operands& operands, const Epilogue::Region& region, const RunContext& context,
                  const Scratch& scratch) const;
  void multiply(const Operands& operands, const Epilogue::Region& region, int64_t group, int64_t block_depth,
                const PanelOutput& out, const Scratch& scratch) const;

  GemmShape shape_;
  const Epilogue* epilogue_;
  std::shared_ptr<const HalfWeights> half_;
  ProductDriver driver_;
  std::string_view micro_kernel_;
  int64_t panels_;
  int64_t block_depth_;
  bool packs_ahead_;
  bool depths_in_runs_ = true;
};

// 0, 1, 2..., up to kMaxBlockDepth.
const int64_t* consecutive_offsets();

}  // namespace npurt::cpu
