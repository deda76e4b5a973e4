#include "formats/quantized/quantize.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>

#include "base/checked.h"
#include "formats/element.h"
#include "formats/quantized/group_sizes.h"

namespace npurt {
namespace {

constexpr std::array<std::string_view, 5> kModeNames{"none", "static", "per_token", "per_group", "mx"};
constexpr int64_t kDefaultGroupSize = 128;
constexpr int kLeastExponent = -127;  // Of an E8M0 scale.

float largest_of(DType target) {
  switch (target) {
    case DType::kI8:
      return 127;
    case DType::kI4:
      return 7;
    case DType::kF8E4M3FN:
      return 448;
    case DType::kF8E5M2:
      return 57344;
    case DType::kF4E2M1:
      return 6;
    default:
      fail(kInvalid, "cannot quantise to {}; use int8, int4, {}, {} or {}", dtype_name(target),
           dtype_name(DType::kF8E4M3FN), dtype_name(DType::kF8E5M2), dtype_name(DType::kF4E2M1));
  }
}

// NaN if any is.
float largest_magnitude(std::span<const float> group) {
  float largest = 0;
  for (const float z : group) {
    if (std::abs(z) > largest || std::isnan(z)) largest = std::abs(z);
  }
  return largest;
}

float mx_scale(float largest, DType target) {
  if (!std::isfinite(largest)) return std::numeric_limits<float>::quiet_NaN();
  const int exponent = largest == 0 ? kLeastExponent : std::ilogb(largest) - std::ilogb(largest_of(target));
  return std::ldexp(1.0F, std::max(exponent, kLeastExponent));
}

// Processors disagree on the sign of a NaN that they make, so none is kept.
void store_rounded(const Tensor& values, int64_t index, float z) {
  const float rounded = is_float(values.dtype) ? z : std::nearbyint(z);
  store_double(values.dtype, values.data, index, std::isnan(z) ? std::abs(z) : rounded);
}

}  // namespace

QuantMode quant_mode_named(std::string_view name) {
  const auto* found = std::ranges::find(kModeNames, name);
  if (found == kModeNames.end()) {
    fail(kInvalid, "'{}' is not a quantisation mode; use none, static, per_token, per_group or mx", name);
  }
  return static_cast<QuantMode>(found - kModeNames.begin());
}

std::string_view quant_mode_name(QuantMode mode) { return kModeNames.at(static_cast<size_t>(mode)); }

Quantizer::Quantizer(QuantMode mode, DType target, int64_t group_size)
    : mode_(mode), target_(target), group_size_(group_size) {
  if (mode != QuantMode::kNone) largest_of(target);
  if (mode == QuantMode::kPerGroup) {
    check_group_size(group_size);
    if (group_size == 0) group_size_ = kDefaultGroupSize;
  } else if (mode == QuantMode::kMx) {
    if (!is_float(target)) {
      fail(kInvalid, "the mode mx has 8-bit and 4-bit floats, not {}; use per_group", dtype_name(target));
    }
    if (group_size != 0 && group_size != kMxGroupSize)
      fail(kInvalid, "the mode mx has the group size {}, not {}", kMxGroupSize, group_size);
    group_size_ = kMxGroupSize;
  } else if (group_size != 0) {
    fail(kInvalid, "the mode {} has no groups, but the group size is {}; leave it 0, or use per_group",
         quant_mode_name(mode), group_size);
  }
}

void Quantizer::check(DType input_dtype, const Shape& input, const Shape* factors) const {
  if (!is_float(input_dtype) || dtype_bits(input_dtype) < 16)
    fail(kInvalid, "quantisation is between its own types and floats of 16 bits or more, not {}",
         dtype_name(input_dtype));
  if (input.empty()) fail(kInvalid, "cannot quantise a scalar; give it an axis");
  if (factors == nullptr) {
    if (mode_ == QuantMode::kStatic) fail(kInvalid, "the mode static needs its scales");
    return;
  }
  if (mode_ == QuantMode::kNone || mode_ == QuantMode::kMx)
    fail(kInvalid, "the mode {} takes no smoothing scales", quant_mode_name(mode_));
  const int64_t count = element_count(*factors);
  if (count != 1 && (count != input.back() || factors->back() != count)) {
    fail(kInvalid, "the given scales have the shape {}; give one, or one for each of the {} columns",
         shape_text(*factors), input.back());
  }
}

Shape Quantizer::scale_shape(const Shape& input, const Shape* factors) const {
  if (mode_ == QuantMode::kNone) return {0};
  if (mode_ == QuantMode::kStatic) return *factors;
  Shape shape(input.begin(), input.end() - 1);
  if (mode_ == QuantMode::kPerToken) return shape;
  shape.push_back(round_up(ceil_div(input.back(), group_size_), mode_ == QuantMode::kMx ? 2 : 1));
  return shape;
}

void Quantizer::run(const Tensor& x, const Tensor* factors, const Tensor& values,
                    const Tensor& scales) const {
  if (mode_ == QuantMode::kNone) {
    std::ranges::copy(x.bytes(), values.data);
    return;
  }
  const std::vector<double> given = factors != nullptr ? to_doubles(*factors) : std::vector{1.0};
  std::ranges::fill(scales.bytes(), std::byte{0});
  if (mode_ == QuantMode::kStatic) std::ranges::copy(given, scales.as<float>());
  if (x.count() == 0) return;
  values.bytes().back() = std::byte{0};  // Packed elements may leave bits of it unwritten.

  const int64_t columns = x.shape.back();
  const int64_t group = group_size_ == 0 ? columns : group_size_;
  const int64_t scales_per_row = group_size_ == 0 ? 1 : scales.shape.back();
  std::vector<float> z(columns);
  for (int64_t row = 0, rows = x.count() / columns; row < rows; ++row) {
    for (int64_t i = 0; i < columns; ++i) {
      z[i] = static_cast<float>(load_double(x.dtype, x.data, row * columns + i)) *
             static_cast<float>(given[given.size() == 1 ? 0 : i]);
    }
    for (int64_t first = 0; first < columns; first += group) {
      const int64_t end = std::min(first + group, columns);
      float scale = 1;
      if (mode_ != QuantMode::kStatic) {
        const float largest = largest_magnitude(std::span(z).subspan(first, end - first));
        scale = mode_ == QuantMode::kMx ? mx_scale(largest, target_) : largest / largest_of(target_);
        store_double(scales.dtype, scales.data, row * scales_per_row + first / group, scale);
      }
      for (int64_t i = first; i < end; ++i)
        store_rounded(values, row * columns + i, scale == 0 ? 0 : z[i] / scale);
    }
  }
}

Quantizer::Result Quantizer::operator()(const Tensor& x, const Tensor* factors) const {
  const Shape* factor_shape = factors != nullptr ? &factors->shape : nullptr;
  check(x.dtype, x.shape, factor_shape);
  if (factors != nullptr && !is_float(factors->dtype))
    fail(kInvalid, "the given scales are {}; give floats", dtype_name(factors->dtype));
  Result result{Tensor::allocate(value_dtype(x.dtype), x.shape),
                Tensor::allocate(scale_dtype(), scale_shape(x.shape, factor_shape))};
  run(x, factors, result.values, result.scales);
  return result;
}

Tensor Quantizer::restore(const Result& stored, DType dtype) const {
  const Tensor& values = stored.values;
  const bool is_static = mode_ == QuantMode::kStatic;
  check(dtype, values.shape, is_static ? &stored.scales.shape : nullptr);
  std::vector<double> reals = to_doubles(values);
  if (mode_ == QuantMode::kNone) return from_doubles(dtype, values.shape, reals);
  const Shape shape = scale_shape(values.shape, &stored.scales.shape);
  const bool scales_fit = is_static ? is_float(stored.scales.dtype) : stored.scales.dtype == scale_dtype();
  if (values.dtype != target_ || !scales_fit || stored.scales.shape != shape) {
    fail(kInvalid, "expected {} values with {} {} scales, but got {} with {} {}", dtype_name(target_),
         dtype_name(scale_dtype()), shape_text(shape), dtype_name(values.dtype),
         dtype_name(stored.scales.dtype), shape_text(stored.scales.shape));
  }
  const std::vector<double> scales = to_doubles(stored.scales);
  const int64_t columns = values.shape.back();
  for (int64_t i = 0; i < std::ssize(reals); ++i) {
    if (is_static) {
      reals[i] /= scales[i % std::ssize(scales)];
    } else {
      reals[i] *=
          scales[group_size_ == 0 ? i / columns : i / columns * shape.back() + i % columns / group_size_];
    }
  }
  return from_doubles(dtype, values.shape, reals);
}

}  // namespace npurt
