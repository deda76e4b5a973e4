// Random operands for any row of the table of micro-kernels, packed as the row says. The test and the
// benchmark share it. All numbers are small multiples of a power of two, so that every order of summing is
// exact.
#pragma once

#include <optional>
#include <vector>

#include "backends/cpu/gemm/half_weights.h"
#include "backends/cpu/gemm/micro_kernels.h"
#include "backends/cpu/gemm/simd/dot_form.h"
#include "formats/stored_tensor.h"

namespace npurt::cpu {

// Those that an int8 row has, and a single one for any other row.
std::vector<DotForm> dot_forms(const MicroKernel& kernel);

std::string_view weight_name(const MicroKernel& kernel);

class MicroKernelCase {
 public:
  struct Sizes {
    int64_t rows;
    int64_t depth;
    int64_t panels;
  };

  // An int8 row gets weights that are small enough for `form`. A row on blocks gets a depth of whole ones.
  MicroKernelCase(const MicroKernel& kernel, DotForm form, Sizes sizes);

  void run();

  // Both are [panel][row][16]. The second comes from plain loops over the plain operands.
  std::vector<double> results() const;
  std::vector<double> expected() const;

  int64_t depth() const { return sizes_.depth; }
  const Layout& weight_layout() const { return packed_b_.desc.layout; }

 private:
  void run_float();
  void run_int8();
  void run_weight_only();
  void prepare_half();
  void prepare_blocks();
  void prepare_weight_only();
  bool is_blockwise() const;

  MicroKernel kernel_;
  DotForm form_;
  Sizes sizes_;
  int64_t stride_;  // Of a, in elements.
  int64_t groups_;
  Tensor a_;
  Tensor b_;
  Tensor c_;
  Tensor packed_a_;
  StoredTensor packed_b_;
  std::optional<HalfWeights> half_b_;
  AlignedBuffer scratch_;
  int64_t panel_bytes_;
  Shape row_offsets_;
  Shape depth_offsets_;
  // Of a weight-only row: [panel][group][16], and [row][group].
  std::vector<float> scales_;
  std::vector<float> zero_points_;
  std::vector<float> row_scales_;
  std::vector<float> row_sums_;
};

}  // namespace npurt::cpu
