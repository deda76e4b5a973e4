// DequantizeLinear and DynamicQuantizeLinear, for the ops that have them inside.
#pragma once

#include "importers/onnx/lowering.h"

namespace npurt::onnx {

// Of a Quantize or a Dequantize.
struct LinearOperands {
  ValueId scale;
  ValueId zero_point = kNoValue;
  int64_t axis = -1;
  int64_t block_size = 0;
};

ValueId dequantized(Lowering& node, ValueId values, const LinearOperands& operands);

struct DynamicBytes {
  ValueId values;
  ValueId scale;
  ValueId zero_point;
};

DynamicBytes quantize_dynamically(Lowering& node, ValueId x);

}  // namespace npurt::onnx
