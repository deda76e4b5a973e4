// Files that hold one serialised TensorProto, as ONNX's test data does.
#pragma once

#include <string>

#include "formats/tensor.h"

namespace npurt {

// The elements may be read-only.
Tensor read_tensor_proto(const std::string& path);
void write_tensor_proto(const std::string& path, const Tensor& tensor, const std::string& name = {});

}  // namespace npurt
