// Lets x86's quick forms multiply weights of the full range, exactly.
//
// Their 16-bit sums are exact if the activations in them are small enough beside the largest weights that
// they meet, and calibrated activations seldom are large. So a block of rows is packed with its large words
// cut down, and what they lose is multiplied afterwards, one word at a time. The sums are those of every
// other form: only the time depends on the data, and a block with many large words is left to the forms that
// suit its weights.
#pragma once

#include <optional>
#include <vector>

#include "backends/cpu/carver.h"
#include "backends/cpu/gemm/saturation_analysis.h"
#include "backends/cpu/gemm/simd/int8_outliers.h"
#include "backends/cpu/walk.h"

namespace npurt::cpu {

class OutlierSplit {
 public:
  struct Scratch {
    uint8_t* packed;
    uint64_t* flags;
    int32_t* row_starts;
    Outlier* outliers;
    int8_t* weights;
  };
  // Rows by a block of the depth, which will meet so many panels.
  struct Request {
    const uint8_t* a;
    const int64_t* rows;
    int64_t row_count;
    int64_t first_step;  // Among those of all groups.
    int64_t step_count;
    int64_t first_panel;  // Among the weights'.
    int64_t panels;
    int32_t zero_point;
    int32_t* row_sums;  // Unless it is null, a split adds each row's bytes to row_sums[16 row].
  };
  struct Block {
    DotForm form;
    const uint16_t* order;
    std::span<const Outlier> outliers;
  };

  // Whether it can be of use to a product with so many channels.
  static bool suits(const RegisterTile& tile, int64_t channels);

  // `steps` has `group_steps` offsets for each group.
  OutlierSplit(Isa isa, const RegisterTile& tile, Shape steps, int64_t group_steps, int64_t block_steps);

  Scratch carve(Carver& carver, int64_t rows) const;

  std::optional<Block> split(const Request& request, const SaturationAnalysis& analysis,
                             const Scratch& scratch) const;
  // As RegisterTile::int8_product for the rows that were split. With a swapped form, the products are those
  // of a less its zero point.
  void multiply(const Block& block, Int8ProductArgs args, const Scratch& scratch) const;

 private:
  OutlierKernels kernels_;
  RegisterTile tile_;
  int64_t group_steps_;
  int64_t block_steps_;
  // Each block's steps in the order of memory, where a pixel's words are neighbours.
  Shape steps_;
  std::vector<uint16_t> order_;  // Empty where that is the weights' order.
};

}  // namespace npurt::cpu
