// The two ways to multiply, which MatMul and the products by weights share.
#pragma once

#include "backends/cuda/products/quantized_weights.h"

namespace npurt::cuda {

// A RowSource whose addresses are not known yet.
struct BoundRows {
  // Copies an operand [..., K] whose rows are not dense, or not evenly apart.
  BoundRows(StepLaunches& step, Operand operand);
  RowSource at(const RunContext& context) const;
  bool changes_rows() const;

  RowSource source;
  Operand matrix;
  std::optional<Place> factors;
  std::optional<Place> rotation;
};

// Likewise, for a gate and what of an epilogue the kernels can do.
struct BoundResult {
  static constexpr simt::Abilities kAbilities{.adds = true, .relu = true, .converts = true};

  ResultRows at(const RunContext& context) const;

  ResultRows result;
  simt::SplitEpilogue split;
};

// Where a matrix [K, N] is dense columns of 16 bits that the kernel for few rows can read.
std::optional<BoundWeights> as_half_weights(const Operand& matrix);

// With the step's epilogue. `precision` is the least that the rows may be rounded to. Returns false, with
// nothing added, where the kernel does not suit the sizes.
bool add_few_rows(StepLaunches& step, const BoundRows& rows, DType precision, const BoundWeights& weights,
                  const ResultRows& gate);

// A product through cuBLASLt. An operand that cannot be described to it is copied first.
class LibraryProduct {
 public:
  // The operands broadcast as MatMul's do.
  LibraryProduct(StepLaunches& step, DType dtype, Operand left, Operand right, Shape result);

  void add_with_epilogue();
  // Returns the sums, in the workspace.
  Operand add_bare(DType dtype);

 private:
  bool add(const simt::SplitEpilogue& split);
  [[noreturn]] void refuse() const;

  StepLaunches& step_;
  Operand left_;
  Operand right_;
  Shape result_;
  Product product_;
};

}  // namespace npurt::cuda
