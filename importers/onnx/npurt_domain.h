// The ONNX domain in which a model names npurt's own ops, with the core ops' operands and attributes.
#pragma once

#include <string_view>

namespace npurt::onnx {

inline constexpr std::string_view kNpurtDomain = "npurt";

}  // namespace npurt::onnx
