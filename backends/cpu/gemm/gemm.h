// A matrix product cut into cache blocks and tasks: the body of matmul and of every dense convolution.
//
// Each element is one chain of multiply-adds in the order of the depth, so neither the blocks nor the
// thread count change a bit of it.
#pragma once

#include "backends/backend.h"
#include "backends/cpu/vm/epilogue.h"
#include "backends/cpu/walk.h"

namespace npurt::cpu {

// For each item, c[rows, columns] = bias + a[rows, depth] x b[depth, columns].
struct GemmShape {
  int64_t items = 1;
  int64_t rows = 1;
  int64_t depth = 1;
  int64_t columns = 1;
  int64_t groups = 1;  // Each has an equal share of the columns, and its own `depth` elements of a.

  Walk a_rows;     // Over all items.
  Shape a_depths;  // [groups][depth]; empty where they are 0, 1, 2...

  Walk b_items;
  int64_t b_panel_stride = 0;  // For b in panels. At 0, b is plain and has the strides below.
  int64_t b_depth_stride = 0;
  int64_t b_column_stride = 0;
};

// Every pixel of an image, whose pixels are `lanes` floats, times packed weights.
GemmShape pointwise_shape(const Shape& input, int64_t item_stride, int64_t lanes, int64_t columns);

class Gemm {
 public:
  struct Operands {
    const float* a;
    const float* b;
    const float* bias = nullptr;  // Padded to whole panels.
    float* workspace = nullptr;   // Of workspace_bytes().
    float* raw_output = nullptr;  // Without an epilogue: [item][panel][row][16].
  };

  // Whether a group begins or ends inside a panel. The epilogue must not be direct then.
  static bool splits_panels(const GemmShape& shape);

  Gemm(GemmShape shape, const Epilogue* epilogue, Isa isa, int threads);

  int64_t flops() const;
  int64_t scratch_bytes() const;
  int64_t workspace_bytes() const;

  void run(const Operands& operands, const RunContext& context) const;
  // Any rows of one panel, on this thread.
  void run_strip(const Operands& operands, const Epilogue::Region& strip, const RunContext& context) const;

 private:
  struct Scratch {
    int64_t* rows;
    float* packed;
    float* partial;
    std::byte* epilogue;
    int64_t bytes;
  };

  void choose_blocks(Isa isa, int threads);
  int64_t first_panel(int64_t column_block) const;
  Scratch carve(std::byte* scratch) const;
  void pack_all(const Operands& operands, const RunContext& context) const;
  void run_region(const Operands& operands, const Epilogue::Region& region, const RunContext& context,
                  const Scratch& scratch) const;
  void multiply(const Operands& operands, const Epilogue::Region& region, int64_t group,
                const PanelOutput& out, const Scratch& scratch) const;

  GemmShape shape_;
  const Epilogue* epilogue_;
  PanelKernels kernels_;
  int64_t panels_;
  int64_t block_rows_ = 0;
  int64_t block_depth_ = 0;
  int64_t block_panels_ = 0;
  int64_t cut_panels_ = 1;  // Blocks begin at its multiples.
  int64_t row_blocks_ = 0;
  int64_t column_blocks_ = 0;
  bool columns_outside_ = false;
  bool packs_ahead_ = false;
  bool depths_in_runs_ = true;
};

// A panel of b this deep stays in the first-level cache while the rows of a pass by from the second.
inline constexpr int64_t kBlockDepth = 384;
// With so few rows, reading b is all the work, and it is read best in one sweep.
inline constexpr int64_t kFewRows = 24;

// 0, 1, 2..., as many as a block is deep.
inline constexpr int64_t kMaxBlockDepth = 4096;
const int64_t* consecutive_offsets();

}  // namespace npurt::cpu
