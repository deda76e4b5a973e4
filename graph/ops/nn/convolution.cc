// Conv, ConvTranspose and DeformConv, over any number of spatial axes.
#include <cmath>

#include "base/stop_signal.h"
#include "formats/element.h"
#include "graph/ops/doubles.h"
#include "graph/ops/nn/grid_offsets.h"
#include "graph/ops/nn/window.h"
#include "graph/ops/nn/window_rule.h"
#include "graph/ops/operand_checks.h"
#include "graph/ops/quantized/integer_products.h"

namespace npurt {
namespace {

constexpr int kDeformOffsets = 3;
constexpr int kDeformMask = 4;

struct Operands {
  Dims x;
  Dims weight;
  int64_t groups;
  WindowDims window;
};

int64_t group_count(const RuleContext& context, std::string_view name, const Dim& channels) {
  const int64_t groups = context.attributes().integer(name);
  context.require(groups >= 1 && context.env().expect_equal(floor_div(channels, groups) * groups, channels),
                  "the channels do not divide into {} groups", groups);
  return groups;
}

Operands read_sizes(RuleContext& context) {
  const int rank = context.rank(context.value(1).dims ? 1 : 0);
  context.require(rank >= 3, "the operands need a batch, channels and at least one spatial axis");
  context.set_rank(0, rank);
  const Dims weight = dims_of_rank(context, 1, "the weight", rank);
  Dims kernel(weight.begin() + 2, weight.end());
  if (!context.attributes().integers("kernel_shape").empty()) {
    kernel = window_numbers(context, "kernel_shape", kernel.size(), 1);
    Dims expected{weight[0], weight[1]};
    expected.insert(expected.end(), kernel.begin(), kernel.end());
    require_dims(context, 1, "by kernel_shape, the weight", expected);
  }
  return {dims_of_rank(context, 0, "the input", rank), weight, group_count(context, "group", weight[0]),
          declared_window(context, std::move(kernel))};
}

Operands read_operands(RuleContext& context) {
  require_floats(context, {0, 1, 2});
  return read_sizes(context);
}

// The result's batch and channels.
Dims check_channels(const RuleContext& context, const Operands& operands, const Dim& taken,
                    const Dim& given) {
  Dims expected = operands.x;
  expected[1] = taken;
  require_dims(context, 0, "for this weight and group, the input", expected);
  // QuantConv has its scales there.
  if (is_float(context.dtype(0))) require_dims(context, 2, "the bias", {given});
  return {operands.x[0], given};
}

// Returns the result's sizes.
Dims finish_conv(RuleContext& context, Operands& operands) {
  Dims result = check_channels(context, operands, operands.weight[1] * operands.groups, operands.weight[0]);
  slide_window(context, operands.window, std::span(operands.x).subspan(2), read_auto_pad(context),
               Overhang::kNever, result);
  context.set_dims(0, result);
  context.set_parameters(operands.window);
  return result;
}

void conv_rule(RuleContext& context) {
  Operands operands = read_operands(context);
  finish_conv(context, operands);
}

void conv_transpose_rule(RuleContext& context) {
  Operands operands = read_operands(context);
  WindowDims& window = operands.window;
  const size_t axes = window.kernel.size();
  const AutoPad mode = read_auto_pad(context);
  const Dims extra = window_numbers(context, "output_padding", axes, 0);
  // Some exporters list the batch and the channels too.
  const size_t listed = context.attributes().integers("output_shape").size();
  const Dims wanted = window_numbers(context, "output_shape", listed == axes + 2 ? listed : axes, 0);

  Dims result = check_channels(context, operands, operands.weight[0], operands.weight[1] * operands.groups);
  for (size_t axis = 0; axis < axes; ++axis) {
    const Dim& size = operands.x[axis + 2];
    const Dim full = (size - 1) * window.strides[axis] + window.extent(axis) + extra[axis];
    if (listed > 0 || mode != AutoPad::kNotSet) {
      const Dim automatic = mode == AutoPad::kValid ? full : size * window.strides[axis];
      const Dim total = full - (listed > 0 ? wanted[wanted.size() - axes + axis] : automatic);
      // A result beyond the kernel's reach grows at the end only.
      split_padding(window, axis, context.env().max(total, 0), mode);
      window.pads_end[axis] = total - window.pads_begin[axis];
    }
    result.push_back(full - window.pads_begin[axis] - window.pads_end[axis]);
  }
  context.set_dims(0, std::move(result));
  context.set_parameters(window);
}

void deform_conv_rule(RuleContext& context) {
  require_floats(context, {0, kDeformOffsets, kDeformMask});
  context.require(context.has(kDeformOffsets), "the offsets are missing");
  Operands operands = read_operands(context);
  const Dims& kernel = operands.window.kernel;
  Dims per_tap = finish_conv(context, operands);
  per_tap[1] = product(kernel) * group_count(context, "offset_group", operands.x[1]);
  require_dims(context, kDeformMask, "the mask", per_tap);
  per_tap[1] = per_tap[1] * std::ssize(kernel);
  require_dims(context, kDeformOffsets, "the offsets", per_tap);
}

// The operands in double, and the result, which starts as the bias. All three ops add one matrix
// product for each kernel tap, batch item and group.
struct Convolution {
  explicit Convolution(const ReferenceArgs& args)
      : window(read_window(args.parameters, args.symbols)),
        in_image(spatial_sizes(args.inputs[0].shape)),
        out_image(spatial_sizes(args.outputs[0].shape)),
        in_pixels(element_count(in_image)),
        out_pixels(element_count(out_image)),
        taps(element_count(window.kernel)),
        groups(args.attributes.integer("group")),
        slabs(args.inputs[0].shape[0] * groups),
        in_channels(args.inputs[0].shape[1] / groups),
        out_channels(args.outputs[0].shape[1] / groups),
        x(to_doubles(args.inputs[0])),
        weight(to_doubles(args.inputs[1])),
        y(args.outputs[0].count()) {
    if (!args.has(2)) return;
    const std::vector<double> bias = to_doubles(args.inputs[2]);
    for (int64_t i = 0; i < std::ssize(y); ++i) y[i] = bias[i / out_pixels % std::ssize(bias)];
  }

  std::vector<double> filter(int64_t slab, int64_t tap) const {
    std::vector<double> matrix(in_channels * out_channels);
    const int64_t first = slab % groups * std::ssize(matrix);
    for (int64_t i = 0; i < std::ssize(matrix); ++i) matrix[i] = weight[(first + i) * taps + tap];
    return matrix;
  }
  const double* x_plane(int64_t slab, int64_t channel) const {
    return x.data() + (slab * in_channels + channel) * in_pixels;
  }
  double* y_plane(int64_t slab, int64_t channel) {
    return y.data() + (slab * out_channels + channel) * out_pixels;
  }
  // `samples` is [in_channels, out_pixels].
  void accumulate(int64_t slab, int64_t tap, const std::vector<double>& samples) {
    add_product(y_plane(slab, 0), filter(slab, tap).data(), samples.data(), out_channels, in_channels,
                out_pixels);
  }

  Window window;
  Shape in_image, out_image;
  int64_t in_pixels, out_pixels, taps, groups;
  int64_t slabs;                      // One for each group of each batch item.
  int64_t in_channels, out_channels;  // Of one group.
  std::vector<double> x, weight, y;
};

void conv_reference(const ReferenceArgs& args) {
  Convolution conv(args);
  std::vector<double> samples(element_count(Shape{conv.in_channels, conv.out_pixels}));
  for (int64_t tap = 0; tap < conv.taps; ++tap) {
    const std::vector<int64_t> offsets = tap_offsets(conv.window, conv.in_image, conv.out_image, tap);
    for (int64_t slab = 0; slab < conv.slabs; ++slab) {
      poll_stop();
      double* sample = samples.data();
      for (int64_t channel = 0; channel < conv.in_channels; ++channel) {
        const double* plane = conv.x_plane(slab, channel);
        for (const int64_t offset : offsets) *sample++ = offset == kOutside ? 0 : plane[offset];
      }
      conv.accumulate(slab, tap, samples);
    }
  }
  store_doubles(args.outputs[0], conv.y);
}

void conv_transpose_reference(const ReferenceArgs& args) {
  Convolution conv(args);
  for (int64_t tap = 0; tap < conv.taps; ++tap) {
    const std::vector<int64_t> offsets = tap_offsets(conv.window, conv.out_image, conv.in_image, tap);
    for (int64_t slab = 0; slab < conv.slabs; ++slab) {
      poll_stop();
      std::vector<double> shares(element_count(Shape{conv.out_channels, conv.in_pixels}));
      add_product(shares.data(), conv.filter(slab, tap).data(), conv.x_plane(slab, 0), conv.out_channels,
                  conv.in_channels, conv.in_pixels, Transposed::kLeft);
      for (int64_t channel = 0; channel < conv.out_channels; ++channel) {
        double* plane = conv.y_plane(slab, channel);
        for (int64_t i = 0; i < conv.in_pixels; ++i) {
          if (offsets[i] != kOutside) plane[offsets[i]] += shares[channel * conv.in_pixels + i];
        }
      }
    }
  }
  store_doubles(args.outputs[0], conv.y);
}

// Linear interpolation along every axis of an image that is zero outside.
double interpolate(const double* image, std::span<const int64_t> sizes, std::span<const double> point) {
  if (sizes.empty()) return *image;
  if (std::isnan(point[0])) return point[0];
  const double low = std::floor(point[0]);
  double sum = 0;
  for (const double corner : {low, low + 1}) {
    if (corner < 0 || corner >= static_cast<double>(sizes[0])) continue;
    const double* rest = image + static_cast<int64_t>(corner) * element_count(sizes.subspan(1));
    sum += (1 - std::abs(point[0] - corner)) * interpolate(rest, sizes.subspan(1), point.subspan(1));
  }
  return sum;
}

void deform_conv_reference(const ReferenceArgs& args) {
  Convolution conv(args);
  const Window& window = conv.window;
  const std::vector<double> shifts = to_doubles(args.inputs[kDeformOffsets]);
  const std::vector<double> mask =
      args.has(kDeformMask) ? to_doubles(args.inputs[kDeformMask]) : std::vector<double>();
  const int64_t sharing = args.inputs[0].shape[1] / args.attributes.integer("offset_group");
  const int64_t axes = std::ssize(conv.in_image);
  const Shape pixel_strides = dense_strides(conv.out_image);
  const Shape tap_strides = dense_strides(window.kernel);
  std::vector<double> samples(element_count(Shape{conv.in_channels, conv.out_pixels}));
  std::vector<double> point(axes);
  for (int64_t slab = 0; slab < conv.slabs; ++slab) {
    poll_stop();
    for (int64_t tap = 0; tap < conv.taps; ++tap) {
      for (int64_t i = 0; i < std::ssize(samples); ++i) {
        const int64_t channel = i / conv.out_pixels;
        const int64_t pixel = i % conv.out_pixels;
        const int64_t field = (slab * conv.in_channels + channel) / sharing * conv.taps + tap;
        for (int64_t axis = 0; axis < axes; ++axis) {
          const int64_t regular = pixel / pixel_strides[axis] % conv.out_image[axis] * window.strides[axis] +
                                  tap / tap_strides[axis] % window.kernel[axis] * window.dilations[axis] -
                                  window.pads_begin[axis];
          point[axis] =
              static_cast<double>(regular) + shifts[(field * axes + axis) * conv.out_pixels + pixel];
        }
        samples[i] = interpolate(conv.x_plane(slab, channel), conv.in_image, point) *
                     (mask.empty() ? 1 : mask[field * conv.out_pixels + pixel]);
      }
      conv.accumulate(slab, tap, samples);
    }
  }
  store_doubles(args.outputs[0], conv.y);
}

}  // namespace

Dims conv_size_rule(RuleContext& context) {
  Operands operands = read_sizes(context);
  return finish_conv(context, operands);
}

std::vector<OpDef> convolution_ops() {
  return {
      {.name = "Conv",
       .kind = OpKind::kConv,
       .min_inputs = 2,
       .max_inputs = 3,
       .roles = {kDataInput, kWeightInput, kWeightInput},
       .defaults = window_defaults({{"group", int64_t{1}}}),
       .rule = conv_rule,
       .reference = conv_reference},
      {.name = "ConvTranspose",
       .kind = OpKind::kConvTranspose,
       .min_inputs = 2,
       .max_inputs = 3,
       .roles = {kDataInput, kWeightInput, kWeightInput},
       .defaults =
           window_defaults({{"group", int64_t{1}}, {"output_padding", Shape{}}, {"output_shape", Shape{}}}),
       .rule = conv_transpose_rule,
       .reference = conv_transpose_reference},
      // Its operands are Conv's, then the offsets and the optional mask.
      {.name = "DeformConv",
       .min_inputs = 2,
       .max_inputs = 5,
       .defaults = window_defaults({{"group", int64_t{1}}, {"offset_group", int64_t{1}}}),
       .rule = deform_conv_rule,
       .reference = deform_conv_reference},
  };
}

}  // namespace npurt
