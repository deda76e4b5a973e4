// The ragged part of a product whose rows are in groups: it reads the groups' ends, shares their rows among
// threads, and stores the sums. A group without rows costs nothing.
#pragma once

#include "backends/cpu/gemm/product_driver.h"
#include "backends/cpu/gemm/simd/panel_kernels.h"
#include "backends/cpu/kernels.h"
#include "base/function_ref.h"

namespace npurt::cpu {

class GroupedRows {
 public:
  // `driver` is ragged, and outlives this.
  GroupedRows(const PreparedStep& step, const BindContext& context, int ends_input,
              const ProductDriver& driver);

  // The sums stay in the scratch, whose rows hold whole panels, until they are complete.
  int64_t scratch_bytes() const { return sum_bytes_; }

  // It gets the scratch behind the sums.
  using Multiply = FunctionRef<void(const Epilogue::Region&, Panels<float> sums, std::byte* scratch)>;
  void run(const RunContext& context, Multiply multiply);

 private:
  void read_ends(std::byte* const* buffers);

  const Node& node_;
  const ProductDriver& driver_;
  BoundInput given_ends_;
  bool has_wide_ends_;
  int64_t rows_;
  int64_t columns_;
  int64_t sum_stride_;
  int64_t sum_bytes_;
  Shape ends_;
  Shape block_ends_;
};

}  // namespace npurt::cpu
