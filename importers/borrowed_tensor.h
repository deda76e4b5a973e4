// A tensor whose elements lie in a model's file.
#pragma once

#include "base/shared_bytes.h"
#include "formats/tensor.h"

namespace npurt {

// Refuses bytes that are not exactly the shape's. They are copied unless they have an owner and suit the
// kernels as they lie.
Tensor tensor_over(DType dtype, const Shape& shape, SharedBytes data);

}  // namespace npurt
