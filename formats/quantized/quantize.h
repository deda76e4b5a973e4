// Quantizes the rows of a tensor: static, per-token, per-group and MX. docs/quantisation.md has the formulas.
#pragma once

#include <cstdint>
#include <string_view>

#include "formats/tensor.h"

namespace npurt {

enum class QuantMode { kNone, kStatic, kPerToken, kPerGroup, kMx };

// "none", "static", "per_token", "per_group" or "mx". Refuses any other name.
QuantMode quant_mode_named(std::string_view name);
std::string_view quant_mode_name(QuantMode mode);

inline constexpr int64_t kMxGroupSize = 32;

// A mode with a target and a group size that suit it.
class Quantizer {
 public:
  // A `group_size` of 0 takes the mode's own. kNone ignores the target.
  Quantizer(QuantMode mode, DType target, int64_t group_size = 0);

  QuantMode mode() const { return mode_; }
  // The columns that share a scale; 0 in the modes without groups.
  int64_t group_size() const { return group_size_; }
  DType value_dtype(DType input) const { return mode_ == QuantMode::kNone ? input : target_; }
  DType scale_dtype() const { return mode_ == QuantMode::kMx ? DType::kF8E8M0 : DType::kF32; }

  // Refuses what run() cannot take. `factors` may be null; of the input, only the last size matters.
  void check(DType input_dtype, const Shape& input, const Shape* factors) const;
  // [0] for kNone, and the factors' own shape for kStatic.
  Shape scale_shape(const Shape& input, const Shape* factors) const;

  // `factors` are kStatic's scales or the optional smoothing scales: one, or one for each column. The results
  // have the dtypes and shapes above.
  void run(const Tensor& x, const Tensor* factors, const Tensor& values, const Tensor& scales) const;

  struct Result {
    Tensor values;
    Tensor scales;
  };
  Result operator()(const Tensor& x, const Tensor* factors = nullptr) const;
  // The numbers that a result stands for, as `dtype`. Smoothing is not undone. It checks its arguments.
  Tensor restore(const Result& stored, DType dtype) const;

 private:
  QuantMode mode_;
  DType target_;
  int64_t group_size_;
};

}  // namespace npurt
