// What convolutions share with matrix products.
#pragma once

#include "importers/tflite/lowering.h"

namespace npurt::tflite {

// The bias as reals, or kNoValue where it is left out. An integer one counts in units of the two factors'
// scales, whatever its own says.
ValueId real_bias(Lowering& node, int bias, int activations, int weights);

}  // namespace npurt::tflite
