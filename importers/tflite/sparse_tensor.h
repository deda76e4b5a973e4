// TFLite's sparse tensors: a tree with a level for each axis, and then one for each axis of a block.
#pragma once

#include "importers/tflite/model_reader.h"

namespace npurt::tflite {

// `values` are the tree's leaves, in order.
Tensor densify(ModelReader& reader, const fb::Sparsity& sparsity, DType dtype, const Shape& shape,
               std::span<const std::byte> values);

}  // namespace npurt::tflite
