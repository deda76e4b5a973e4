#include "fusion/layout/quantized_layout.h"

#include "fusion/layout/weight_layouts.h"
#include "graph/ops/quantized/quantized.h"

namespace npurt {
namespace {

// Panels in which each column has four bytes of consecutive depths at a time.
WeightLayout in_words_of_depths(int rank, int bits) {
  return {axes_then(0, rank - 2, {{rank - 1}, {rank - 2}, {rank - 1, kBlock}, {rank - 2, 32 / bits}}),
          "N1K1N0K0"};
}

}  // namespace

std::optional<WeightLayout> quantized_panels(const Node& node, size_t input, DType dtype, int rank) {
  using namespace quantized;
  // Here b may be a batch of matrices, and the scales are often computed in each run.
  if (has_int32_sums(node)) {
    if (input != kB || rank < 2) return std::nullopt;
    return in_words_of_depths(rank, 8);
  }
  if (input < kB || input > kBZeroPoint || rank == 0 || rank > 2) return std::nullopt;
  if (rank == 1) return WeightLayout{{{0}, {0, kBlock}}, "N1N0"};
  const int bits = dtype_bits(dtype);
  if (input != kB || bits > 8 || (bits == 8 && is_float(dtype)))
    return WeightLayout{{{1}, {0}, {1, kBlock}}, "N1KN0"};
  return in_words_of_depths(rank, bits);
}

}  // namespace npurt
