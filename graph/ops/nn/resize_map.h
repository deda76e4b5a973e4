// Resize's coordinate mapping: which source elements, with which weights, make each element of the
// result along one axis. The op is the product of these maps, in any order.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "graph/attributes.h"
#include "graph/parameters.h"

namespace npurt {

enum class ResizeMode { kNearest, kLinear, kCubic };
enum class ResizeTransform {
  kHalfPixel,
  kHalfPixelSymmetric,
  kPytorchHalfPixel,
  kAlignCorners,
  kAsymmetric,
  kTfHalfPixelForNn,
  kTfCropAndResize,  // The only one that reads the roi input, or extrapolates.
};
enum class ResizeRounding {
  kRoundPreferFloor,
  kRoundPreferCeil,
  kFloor,
  kCeil,
  kCeilIfShrinking,  // Otherwise floor, as in opset 10.
};

struct ResizeSettings {
  ResizeMode mode;
  ResizeTransform transform;
  ResizeRounding rounding;
  double cubic_coefficient;
  bool antialias;
  bool exclude_outside;
};

// Refuses unknown modes.
ResizeSettings read_resize_settings(const Attributes& attributes);

// Resize's parameters: each axis's scale as a fraction.
struct ResizeScales {
  Dims numerators;
  Dims denominators;

  Dims sizes() const { return join_dims({numerators, denominators}); }
  bool operator==(const ResizeScales&) const = default;
};

struct ResizeAxis {
  int64_t input_size;
  int64_t output_size;
  // The scale as an exact fraction, so that ties stay ties.
  int64_t numerator;
  int64_t denominator;
  double roi_start = 0;
  double roi_end = 1;

  bool is_identity() const {
    return input_size == output_size && numerator == denominator && roi_start == 0 && roi_end == 1;
  }
};

struct ResizeMap {
  int64_t taps;                  // 1 for nearest, 2 for linear, 4 for cubic; more with antialiasing.
  std::vector<int64_t> sources;  // [output_size, taps], each within the axis.
  std::vector<double> weights;   // [output_size, taps]
  std::vector<bool> outside;     // [output_size]: where the result is the extrapolation value.
};

// For an axis with at least one element on both sides.
ResizeMap map_resize_axis(const ResizeSettings& settings, const ResizeAxis& axis);

// Keys's cubic convolution kernel.
double cubic_weight(double distance, double coefficient);

}  // namespace npurt
