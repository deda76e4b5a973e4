// NumPy's .npy files.
#pragma once

#include <cstddef>
#include <span>
#include <string>

#include "formats/tensor.h"

namespace npurt {

// Versions 1 to 3, in either byte order and either axis order.
Tensor parse_npy(std::span<const std::byte> bytes);
// The same, and errors name the file.
Tensor read_npy(const std::string& path);

// A dtype that NumPy lacks is widened exactly: floats to float32, and integers to 8 bits.
void write_npy(const std::string& path, const Tensor& tensor);

}  // namespace npurt
