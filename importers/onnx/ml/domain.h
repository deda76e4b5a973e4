// ONNX's domain for classical machine learning. Its text leaves much open, so its ops mean what they do on
// ONNX Runtime's CPU.
#pragma once

#include <string_view>

namespace npurt::onnx {

inline constexpr std::string_view kMlDomain = "ai.onnx.ml";
inline constexpr int kCheckedMlOpset = 5;

}  // namespace npurt::onnx
