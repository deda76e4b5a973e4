// Weights with scales for blocks of one axis, kept as they are for the quantized kernels.
#pragma once

#include "importers/onnx/lowering.h"

namespace npurt::onnx {

// The float32 result of a DequantizeLinear of a constant matrix in blocks or channels, as a QuantGather of
// every column. A rewrite joins that with the product or the Gather that reads it. kNoValue for any other
// DequantizeLinear.
ValueId dequantized_blocks(Lowering& node);

}  // namespace npurt::onnx
