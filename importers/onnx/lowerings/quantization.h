// DynamicQuantizeLinear, for the ops that have it inside.
#pragma once

#include "importers/onnx/lowering.h"

namespace npurt::onnx {

struct DynamicBytes {
  ValueId values;
  ValueId scale;
  ValueId zero_point;
};

DynamicBytes quantize_dynamically(Lowering& node, ValueId x);

}  // namespace npurt::onnx
