// GridSample(x [N, C, image...], grid [N, points..., axes]) -> [N, C, points...]. A point's coordinates run
// from -1 to 1, the innermost axis first.
#include <algorithm>
#include <cmath>

#include "formats/element.h"
#include "graph/ops/nn/grid_offsets.h"
#include "graph/ops/nn/resize_map.h"
#include "graph/ops/nn/window.h"
#include "graph/ops/operand_checks.h"

namespace npurt {
namespace {

// A point has up to four taps along each.
constexpr int kMaxSpatialAxes = 8;

enum class Padding { kZeros, kBorder, kReflection };

struct Sampler {
  explicit Sampler(const Attributes& attributes)
      : mode(static_cast<ResizeMode>(choose(attributes, "mode", {"nearest", "linear", "cubic"}))),
        padding(static_cast<Padding>(choose(attributes, "padding_mode", {"zeros", "border", "reflection"}))),
        align_corners(attributes.integer("align_corners") != 0) {}

  double position(double coordinate, int64_t size) const {
    const auto length = static_cast<double>(size);
    const double pixels =
        align_corners ? (coordinate + 1) / 2 * (length - 1) : ((coordinate + 1) * length - 1) / 2;
    return std::clamp(pixels, -0x1p52, 0x1p52);
  }

  int64_t source(int64_t index, int64_t size) const {
    if (padding == Padding::kZeros) return index;
    if (padding == Padding::kBorder || size == 1) return std::clamp<int64_t>(index, 0, size - 1);
    // The mirrors stand on the outer pixels' centres if the corners align, and else on their edges.
    const int64_t period = align_corners ? 2 * (size - 1) : 2 * size;
    const int64_t phase = (index % period + period) % period;
    return phase < size ? phase : period - phase - (align_corners ? 0 : 1);
  }

  ResizeMode mode;
  Padding padding;
  bool align_corners;
};

void grid_sample_rule(RuleContext& context) {
  const Sampler sampler(context.attributes());
  require_floats(context, {1});
  if (sampler.mode != ResizeMode::kNearest) require_floats(context, {0});
  const int rank = context.rank(context.value(0).dims ? 0 : 1);
  context.require(rank >= 3, "the input needs a batch, channels and at least one spatial axis");
  if (rank - 2 > kMaxSpatialAxes)
    fail(ErrorCode::kUnsupported, "it has over {} spatial axes", kMaxSpatialAxes);
  const Dims x = dims_of_rank(context, 0, "the input", rank);
  Dims grid = dims_of_rank(context, 1, "the grid", rank);
  grid.front() = x[0];
  grid.back() = rank - 2;
  require_dims(context, 1, "the grid", grid);
  context.require(context.env().expect_at_least(product(std::span(x).subspan(2)), 1), "the image is empty");
  Dims result{x[0], x[1]};
  result.insert(result.end(), grid.begin() + 1, grid.end() - 1);
  context.set_dims(0, std::move(result));
}

struct Taps {
  std::vector<int64_t> offsets{0};
  std::vector<double> weights{1};
};

void add_axis(const Sampler& sampler, double coordinate, int64_t size, Taps& taps) {
  const double position = sampler.position(coordinate, size);
  std::vector<int64_t> sources;
  std::vector<double> weights;
  if (std::isnan(position)) {
    sources = {sampler.mode == ResizeMode::kNearest ? kOutside : 0};
    weights = {position};
  } else if (sampler.mode == ResizeMode::kNearest) {
    // Rounded to float32 first, so that a tie that the grid could only approximate is one.
    sources = {sampler.source(static_cast<int64_t>(std::nearbyint(static_cast<float>(position))), size)};
    weights = {1};
  } else {
    const int64_t radius = sampler.mode == ResizeMode::kCubic ? 2 : 1;
    const auto low = static_cast<int64_t>(std::floor(position));
    for (int64_t index = low + 1 - radius; index <= low + radius; ++index) {
      const double distance = std::abs(position - static_cast<double>(index));
      sources.push_back(sampler.source(index, size));
      weights.push_back(radius == 2 ? cubic_weight(distance, -0.75) : 1 - distance);
    }
  }
  taps.offsets = extend_offsets(taps.offsets, size, sources);
  for (const double outer : std::exchange(taps.weights, {})) {
    for (const double weight : weights) taps.weights.push_back(outer * weight);
  }
}

void grid_sample_reference(const ReferenceArgs& args) {
  const Sampler sampler(args.attributes);
  const Tensor& x = args.inputs[0];
  const Tensor& y = args.outputs[0];
  const Shape image = spatial_sizes(x.shape);
  const int64_t axes = std::ssize(image);
  const int64_t pixels = element_count(image);
  const int64_t points = element_count(spatial_sizes(y.shape));
  const int64_t channels = x.shape[1];
  const std::vector<double> values = to_doubles(x);
  const std::vector<double> grid = to_doubles(args.inputs[1]);
  for (int64_t point = 0; point < x.shape[0] * points; ++point) {
    Taps taps;
    for (int64_t axis = 0; axis < axes; ++axis)
      add_axis(sampler, grid[(point + 1) * axes - 1 - axis], image[axis], taps);
    for (int64_t channel = 0; channel < channels; ++channel) {
      const int64_t plane = point / points * channels + channel;
      const int64_t target = plane * points + point % points;
      if (sampler.mode == ResizeMode::kNearest && taps.offsets[0] != kOutside) {
        store_bits(y.dtype, y.data, target, load_bits(x.dtype, x.data, plane * pixels + taps.offsets[0]));
        continue;
      }
      double sum = 0;
      for (size_t tap = 0; tap < taps.offsets.size(); ++tap) {
        if (taps.offsets[tap] != kOutside)
          sum += taps.weights[tap] * values[plane * pixels + taps.offsets[tap]];
      }
      store_double(y.dtype, y.data, target, sum);
    }
  }
}

}  // namespace

std::vector<OpDef> grid_sample_ops() {
  return {
      {.name = "GridSample",
       .min_inputs = 2,
       .max_inputs = 2,
       .defaults = {{"align_corners", int64_t{0}}, {"mode", "linear"}, {"padding_mode", "zeros"}},
       .rule = grid_sample_rule,
       .reference = grid_sample_reference},
  };
}

}  // namespace npurt
