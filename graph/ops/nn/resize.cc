// Resize(x, roi?, scales?, sizes?).
#include <algorithm>
#include <cmath>
#include <numeric>

#include "formats/element.h"
#include "graph/ops/doubles.h"
#include "graph/ops/nn/grid_offsets.h"
#include "graph/ops/nn/resize_map.h"
#include "graph/ops/operand_checks.h"
#include "graph/ops/rule_parts.h"

namespace npurt {
namespace {

constexpr int kRoi = 1;
constexpr int kScales = 2;
constexpr int kSizes = 3;

struct Scaled {
  Dim size;
  Dim numerator = 1;
  Dim denominator = 1;
};

std::vector<int64_t> listed_axes(const Attributes& attributes, int rank) {
  std::vector<int64_t> axes = attributes.integers("axes");
  for (int64_t& axis : axes) axis += axis < 0 ? rank : 0;
  if (axes.empty()) {
    axes.resize(rank);
    std::iota(axes.begin(), axes.end(), 0);
  }
  return axes;
}

// Opset 11 marks an unused input by leaving it empty.
bool is_given(const RuleContext& context, int input) {
  return context.has(input) && !context.env().equal(product(context.dims(input)), 0);
}

Scaled by_scale(const RuleContext& context, const Dim& size, double scale) {
  context.require(scale >= 0x1p-31 && scale <= 0x1p31, "the scale {} is out of range", scale);
  int64_t denominator = 1;
  double numerator = static_cast<float>(scale);
  for (; numerator != std::floor(numerator); numerator *= 2) denominator *= 2;
  const auto whole = static_cast<int64_t>(numerator);
  if (denominator <= 256) return {floor_div(size * whole, denominator), whole, denominator};
  // The product is rounded to float32 first, so that 10 x 0.7 is 7 although 0.7f is less than 0.7.
  const float product = static_cast<float>(context.env().fix(size)) * static_cast<float>(scale);
  context.require(product < 0x1p62F, "the scale {} is out of range", scale);
  return {static_cast<int64_t>(product), whole, denominator};
}

std::vector<Scaled> by_scales(const RuleContext& context, const Dims& inputs) {
  const std::vector<double> scales = context.reals(kScales);
  context.require(scales.size() == inputs.size(), "there are {} scales for {} axes", scales.size(),
                  inputs.size());
  std::vector<Scaled> results;
  for (size_t i = 0; i < inputs.size(); ++i) results.push_back(by_scale(context, inputs[i], scales[i]));
  return results;
}

std::vector<Scaled> by_sizes(const RuleContext& context, const Dims& inputs) {
  const int policy =
      choose(context.attributes(), "keep_aspect_ratio_policy", {"stretch", "not_larger", "not_smaller"});
  const Dims sizes = context.contents(kSizes);
  context.require(sizes.size() == inputs.size(), "there are {} sizes for {} axes", sizes.size(),
                  inputs.size());
  std::vector<Scaled> results;
  for (size_t i = 0; i < inputs.size(); ++i) results.push_back({sizes[i], sizes[i], inputs[i]});
  if (policy == 0) return results;

  const auto [least, most] =
      std::minmax_element(results.begin(), results.end(), [&](const Scaled& a, const Scaled& b) {
        return context.env().less(a.numerator * b.denominator, b.numerator * a.denominator);
      });
  const Scaled common = policy == 1 ? *least : *most;
  for (size_t i = 0; i < inputs.size(); ++i) {
    results[i] = common;
    results[i].size =
        floor_div(inputs[i] * common.numerator * 2 + common.denominator, common.denominator * 2);
  }
  return results;
}

void resize_rule(RuleContext& context) {
  const ResizeSettings settings = read_resize_settings(context.attributes());
  context.require(settings.mode == ResizeMode::kNearest || context.dtype(0) != DType::kBool,
                  "bool can only be resized in nearest mode");
  const Dims& x = context.dims(0);
  const int rank = context.rank(0);
  context.require(rank > 0, "the input is a scalar");
  context.set_rank(0, rank);
  distinct_axes(context, context.attributes().integers("axes"), rank);
  const std::vector<int64_t> axes = listed_axes(context.attributes(), rank);
  Dims inputs;
  for (const int64_t axis : axes) inputs.push_back(x[axis]);
  if (settings.transform == ResizeTransform::kTfCropAndResize) {
    context.require(context.has(kRoi), "tf_crop_and_resize needs the roi input");
    require_dims(context, kRoi, "roi", {2 * std::ssize(axes)});
  }
  const bool has_sizes = is_given(context, kSizes);
  context.require(has_sizes != is_given(context, kScales), "give either scales or sizes");
  const std::vector<Scaled> scaled = has_sizes ? by_sizes(context, inputs) : by_scales(context, inputs);

  Dims result = x;
  ResizeScales scales{Dims(x.size(), 1), Dims(x.size(), 1)};
  for (size_t i = 0; i < axes.size(); ++i) {
    result[axes[i]] = scaled[i].size;
    scales.numerators[axes[i]] = scaled[i].numerator;
    scales.denominators[axes[i]] = scaled[i].denominator;
  }
  ShapeEnv& env = context.env();
  context.require(env.expect_at_least(product(x), 1) || env.expect_equal(product(result), 0),
                  "an empty input has nothing to interpolate");
  context.set_dims(0, std::move(result));
  context.set_parameters(std::move(scales));
}

std::vector<ResizeAxis> read_axes(const ReferenceArgs& args, const ResizeSettings& settings) {
  const Tensor& x = args.inputs[0];
  const auto& scales = args.parameters.as<ResizeScales>();
  std::vector<ResizeAxis> axes;
  for (size_t axis = 0; axis < x.shape.size(); ++axis) {
    axes.push_back({x.shape[axis], args.outputs[0].shape[axis],
                    scales.numerators[axis].evaluate(args.symbols),
                    scales.denominators[axis].evaluate(args.symbols)});
  }
  if (settings.transform != ResizeTransform::kTfCropAndResize) return axes;
  const std::vector<double> roi = to_doubles(args.inputs[kRoi]);
  const std::vector<int64_t> listed = listed_axes(args.attributes, x.rank());
  for (size_t i = 0; i < listed.size(); ++i) {
    axes[listed[i]].roi_start = roi[i];
    axes[listed[i]].roi_end = roi[listed.size() + i];
  }
  return axes;
}

// `values` is [outer, axis.input_size, inner].
std::vector<double> resample(const std::vector<double>& values, const ResizeAxis& axis, int64_t inner,
                             const ResizeMap& map) {
  const int64_t outer = std::ssize(values) / inner / axis.input_size;
  std::vector<double> result(element_count(Shape{outer, axis.output_size, inner}));
  for (int64_t row = 0; row < outer * axis.output_size; ++row) {
    for (int64_t tap = 0; tap < map.taps; ++tap) {
      const int64_t entry = row % axis.output_size * map.taps + tap;
      const double* source = &values[(row / axis.output_size * axis.input_size + map.sources[entry]) * inner];
      for (int64_t i = 0; i < inner; ++i) result[row * inner + i] += map.weights[entry] * source[i];
    }
  }
  return result;
}

void resize_reference(const ReferenceArgs& args) {
  const Tensor& x = args.inputs[0];
  const Tensor& y = args.outputs[0];
  const ResizeSettings settings = read_resize_settings(args.attributes);
  // Nearest mode copies bits, which a double could not hold.
  const bool copies = settings.mode == ResizeMode::kNearest;
  std::vector<double> values = copies ? std::vector<double>() : to_doubles(x);
  std::vector<int64_t> first_sources{0};
  int64_t inner = x.count();
  for (const ResizeAxis& axis : read_axes(args, settings)) {
    inner /= axis.input_size;
    std::vector<int64_t> firsts(axis.output_size);
    std::iota(firsts.begin(), firsts.end(), 0);
    if (!axis.is_identity()) {
      const ResizeMap map = map_resize_axis(settings, axis);
      for (size_t i = 0; i < firsts.size(); ++i)
        firsts[i] = map.outside[i] ? kOutside : map.sources[i * map.taps];
      if (!copies) values = resample(values, axis, inner, map);
    }
    first_sources = extend_offsets(first_sources, axis.input_size, firsts);
  }
  const double fill = args.attributes.real("extrapolation_value");
  for (int64_t i = 0; i < std::ssize(first_sources); ++i) {
    if (first_sources[i] == kOutside) {
      store_double(y.dtype, y.data, i, fill);
    } else if (copies) {
      store_bits(y.dtype, y.data, i, load_bits(x.dtype, x.data, first_sources[i]));
    } else {
      store_double(y.dtype, y.data, i, is_float(y.dtype) ? values[i] : std::nearbyint(values[i]));
    }
  }
}

}  // namespace

std::vector<OpDef> resize_ops() {
  return {
      {.name = "Resize",
       .max_inputs = 4,
       .roles = {kDataInput, kParameterInput, kParameterInput, kParameterInput},
       .defaults = {{"antialias", int64_t{0}},
                    {"axes", Shape{}},
                    {"coordinate_transformation_mode", "half_pixel"},
                    {"cubic_coeff_a", -0.75},
                    {"exclude_outside", int64_t{0}},
                    {"extrapolation_value", 0.0},
                    {"keep_aspect_ratio_policy", "stretch"},
                    {"mode", "nearest"},
                    {"nearest_mode", "round_prefer_floor"}},
       .rule = resize_rule,
       .reference = resize_reference},
  };
}

}  // namespace npurt
