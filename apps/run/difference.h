// Whether a tensor is close enough to the expected one.
#pragma once

#include <optional>
#include <string>

#include "formats/tensor.h"

namespace npurt {

// Empty where they agree. Shapes, dtypes, integers and bools must be equal, and so must NaNs and infinities.
// Other floats may be off by a * max(1, the largest finite |expected|) + r * |expected|. Both factors are
// `tolerance`, or else suit the dtype.
std::string difference(const Tensor& got, const Tensor& expected, std::optional<double> tolerance);

}  // namespace npurt
