// Weights with scales for blocks of one axis, kept as they are for the quantized kernels.
#pragma once

#include "importers/onnx/lowering.h"

namespace npurt::onnx {

// The float32 result of a DequantizeLinear of a constant matrix in blocks or channels, as a QuantGather of
// every column. A rewrite joins that with the product or the Gather that reads it. kNoValue for any other
// DequantizeLinear.
ValueId dequantized_blocks(Lowering& node);

// The attributes of a product whose weights are in blocks of that size, for the node's accuracy_level.
Attributes activation_attributes(const Lowering& node, int64_t block);

// Matrices that each have `rows` of `length` elements.
struct StackedRows {
  int64_t matrices;
  int64_t rows;
  int64_t length;
};

struct PackedInputs {
  int values;
  int scales;
  int zero_points;
};

// The values, scales and zero points of a QuantGroupedMatMul, from unsigned integers that are packed as
// MatMulNBits's are. The number of scales tells the size of a block.
std::vector<ValueId> stacked_weights(Lowering& node, const PackedInputs& inputs, const StackedRows& sizes,
                                     int64_t bits);

}  // namespace npurt::onnx
