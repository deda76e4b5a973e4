#include "graph/ops/nn/resize_map.h"

#include <algorithm>
#include <cmath>

#include "graph/ops/operand_checks.h"

namespace npurt {
namespace {

double source_position(const ResizeSettings& settings, const ResizeAxis& axis, double index) {
  const auto in = static_cast<double>(axis.input_size);
  const auto out = static_cast<double>(axis.output_size);
  const auto numerator = static_cast<double>(axis.numerator);
  const auto denominator = static_cast<double>(axis.denominator);
  const double scaled = in * numerator / denominator;  // `out` before it was rounded.
  const auto unscale = [&](double position) {
    const double source = position * denominator / numerator;
    // A scale such as 0.6 is itself rounded to float32; that must not move a pick across a pixel's edge.
    return settings.mode == ResizeMode::kNearest && scaled != out ? static_cast<float>(source) : source;
  };
  switch (settings.transform) {
    case ResizeTransform::kHalfPixel:
      return unscale(index + 0.5) - 0.5;
    case ResizeTransform::kHalfPixelSymmetric:
      return in / 2 * (1 - out / scaled) + unscale(index + 0.5) - 0.5;
    case ResizeTransform::kPytorchHalfPixel:
      return out > 1 ? unscale(index + 0.5) - 0.5 : 0;
    case ResizeTransform::kAlignCorners:
      return out > 1 ? index * (in - 1) / (out - 1) : 0;
    case ResizeTransform::kAsymmetric:
      return unscale(index);
    case ResizeTransform::kTfHalfPixelForNn:
      return unscale(index + 0.5);
    case ResizeTransform::kTfCropAndResize:
      break;
  }
  const double span = (axis.roi_end - axis.roi_start) * (in - 1);
  // In float32 like the region, so that one that ends on the last pixel does not leave the image.
  return static_cast<float>(axis.roi_start * (in - 1) + (out > 1 ? index * span / (out - 1) : span / 2));
}

double nearest(ResizeRounding rounding, bool shrinking, double position) {
  if (rounding == ResizeRounding::kRoundPreferFloor) return std::ceil(position - 0.5);
  if (rounding == ResizeRounding::kRoundPreferCeil) return std::floor(position + 0.5);
  const bool up =
      rounding == ResizeRounding::kCeil || (rounding == ResizeRounding::kCeilIfShrinking && shrinking);
  return up ? std::ceil(position) : std::floor(position);
}

int64_t clamp_to_axis(double source, const ResizeAxis& axis) {
  return static_cast<int64_t>(std::clamp(source, 0.0, static_cast<double>(axis.input_size - 1)));
}

// `squeeze` is below 1 where antialiasing widens the filter.
void add_taps(const ResizeSettings& settings, const ResizeAxis& axis, double position, double squeeze,
              ResizeMap& map) {
  const int64_t before = map.taps / 2 - 1;
  double sum = 0;
  for (int64_t tap = 0; tap < map.taps; ++tap) {
    const double source = std::floor(position) + static_cast<double>(tap - before);
    const double distance = std::abs(source - position) * squeeze;
    double weight = settings.mode == ResizeMode::kLinear ? std::max(1 - distance, 0.0)
                                                         : cubic_weight(distance, settings.cubic_coefficient);
    map.sources.push_back(clamp_to_axis(source, axis));
    if (settings.exclude_outside && static_cast<double>(map.sources.back()) != source) weight = 0;
    map.weights.push_back(weight);
    sum += weight;
  }
  for (double& weight : std::span(map.weights).last(map.taps)) weight /= sum;
}

}  // namespace

ResizeSettings read_resize_settings(const Attributes& attributes) {
  return {static_cast<ResizeMode>(choose(attributes, "mode", {"nearest", "linear", "cubic"})),
          static_cast<ResizeTransform>(
              choose(attributes, "coordinate_transformation_mode",
                     {"half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners",
                      "asymmetric", "tf_half_pixel_for_nn", "tf_crop_and_resize"})),
          static_cast<ResizeRounding>(
              choose(attributes, "nearest_mode",
                     {"round_prefer_floor", "round_prefer_ceil", "floor", "ceil", "ceil_if_shrinking"})),
          attributes.real("cubic_coeff_a"),
          attributes.integer("antialias") != 0,
          attributes.integer("exclude_outside") != 0};
}

ResizeMap map_resize_axis(const ResizeSettings& settings, const ResizeAxis& axis) {
  const double scale = static_cast<double>(axis.numerator) / static_cast<double>(axis.denominator);
  const double squeeze = settings.antialias ? std::min(scale, 1.0) : 1;
  const double radius = settings.mode == ResizeMode::kCubic ? 2 : 1;
  ResizeMap map{
      settings.mode == ResizeMode::kNearest ? 1 : 2 * static_cast<int64_t>(std::ceil(radius / squeeze))};
  for (int64_t index = 0; index < axis.output_size; ++index) {
    double position = source_position(settings, axis, static_cast<double>(index));
    map.outside.push_back(settings.transform == ResizeTransform::kTfCropAndResize &&
                          !(position >= 0 && position <= static_cast<double>(axis.input_size - 1)));
    if (map.outside.back()) position = 0;
    if (settings.mode == ResizeMode::kNearest) {
      map.sources.push_back(clamp_to_axis(nearest(settings.rounding, scale < 1, position), axis));
      map.weights.push_back(1);
    } else {
      add_taps(settings, axis, position, squeeze, map);
    }
  }
  return map;
}

double cubic_weight(double distance, double coefficient) {
  if (distance <= 1) return ((coefficient + 2) * distance - (coefficient + 3)) * distance * distance + 1;
  return distance < 2 ? coefficient * (distance - 1) * (distance - 2) * (distance - 2) : 0;
}

}  // namespace npurt
