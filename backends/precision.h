// How much accuracy a device may trade for speed in a float32 model. Sums are float32 in all of them.
#pragma once

#include <array>
#include <optional>
#include <string_view>

namespace npurt {

enum class Precision {
  kF32,
  kTf32,  // Products round their factors to 10 mantissa bits.
  kF16,   // Factors, and the tensors that follow from products, are stored in 16 bits.
  kBF16,
};

inline constexpr std::array<std::string_view, 4> kPrecisionNames{"f32", "tf32", "f16", "bf16"};

inline std::string_view precision_name(Precision precision) {
  return kPrecisionNames[static_cast<size_t>(precision)];
}

inline std::optional<Precision> precision_from_name(std::string_view name) {
  for (size_t i = 0; i < kPrecisionNames.size(); ++i) {
    if (kPrecisionNames[i] == name) return static_cast<Precision>(i);
  }
  return std::nullopt;
}

}  // namespace npurt
