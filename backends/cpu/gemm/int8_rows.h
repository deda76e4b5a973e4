// The float rows of a product on quantized weights, where its node asks for them to be quantized first.
#pragma once

#include "backends/cpu/gemm/quantized_weights.h"
#include "backends/cpu/gemm/simd/row_quantizer.h"
#include "formats/quantized/quantize.h"

namespace npurt::cpu {

Quantizer quantizer_of(const Node& node);
// As the micro-kernel reads them.
DType row_dtype(const Node& node);

// The rows as int8 in the workspace: as their tile packs them, or else all bytes, then all scales, then all
// sums.
class Int8Rows {
 public:
  // A `group` of 0 is the whole row.
  Int8Rows(int64_t rows, int64_t group, const QuantizedWeights& weights, const RegisterTile& tile, Isa isa);

  int64_t workspace_bytes() const;
  int64_t scratch_bytes() const;

  void quantize(const float* a, int64_t row, std::byte* workspace, std::byte* scratch) const;
  ActivationRows rows(std::byte* workspace, int64_t first, int64_t count) const;

 private:
  void pack(const float* x, int64_t row, std::byte* workspace, std::byte* scratch) const;
  float* numbers(std::byte* workspace, int64_t row) const {
    return reinterpret_cast<float*>(workspace + rows_ * stride_) + row * blocks_;
  }

  int64_t rows_;
  int64_t depth_;
  int64_t group_;
  int64_t block_;
  int64_t blocks_;
  int64_t stride_;
  RowQuantizer quantizer_;
  RegisterTile tile_;
};

}  // namespace npurt::cpu
