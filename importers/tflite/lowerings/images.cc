// Convolutions, pools and resizing.
#include <algorithm>
#include <array>
#include <bit>

#include "formats/element.h"
#include "graph/compose/along_axes.h"
#include "graph/compose/expectations.h"
#include "graph/compose/norms.h"
#include "graph/compose/rearrange.h"
#include "importers/tflite/lowerings/products.h"

namespace npurt::tflite {
namespace {

ValueId image_of(Lowering& node, int input, int rank = 4) {
  node.require(node.input_rank(input) == rank, "input {} must have {} axes", input, rank);
  node.work_on_images(rank);
  return node.widen(node.real(input));
}

Attributes window_of(const Lowering& node, fb::Padding padding, Shape strides) {
  node.require(padding == fb::Padding::Same || padding == fb::Padding::Valid,
               "its padding is neither SAME nor VALID");
  return {{"auto_pad", std::string(padding == fb::Padding::Same ? "SAME_UPPER" : "VALID")},
          {"strides", std::move(strides)}};
}

// `order` makes the filters [out, in / groups, ...].
void convolve(Lowering& node, const Shape& order, Attributes window, Shape dilations,
              fb::Activation activation) {
  const ValueId x = image_of(node, 0, static_cast<int>(order.size()));
  const ValueId w = node.widen(node.weights(1, order));
  const int64_t depth = node.fixed_size(w, 1);
  const Shape declared = node.reader().shape_of(node.input_tensor(0));
  const int64_t channels = node.known_size(x, 1).value_or(declared.empty() ? 0 : declared.back());
  node.require(depth > 0 && channels % depth == 0, "filters of depth {} do not suit {} channels", depth,
               channels);
  window.set("group", channels / depth);
  window.set("dilations", std::move(dilations));
  node.result(
      activate(node, activation, node.add("Conv", {x, w, real_bias(node, 2, 0, 1)}, std::move(window))));
}

template <typename Options>
void lower_conv_2d(Lowering& node) {
  const auto& options = node.options<Options>();
  convolve(node, std::is_same_v<Options, fb::Conv2D> ? Shape{0, 3, 1, 2} : Shape{3, 0, 1, 2},
           window_of(node, options.padding(), {options.stride_h(), options.stride_w()}),
           {options.dilation_h(), options.dilation_w()}, options.activation());
}

void lower_conv_3d(Lowering& node) {
  const auto& options = node.options<fb::Conv3D>();
  convolve(node, {4, 3, 0, 1, 2},
           window_of(node, options.padding(), {options.stride_d(), options.stride_h(), options.stride_w()}),
           {options.dilation_d(), options.dilation_h(), options.dilation_w()}, options.activation());
}

struct TransposedConv {
  ValueId x;
  ValueId w;
  ValueId bias;
  ValueId output_sizes;  // Of the spatial axes.
  Shape strides;
  Shape dilations = Shape(strides.size(), 1);
  bool is_same;
};

// The result starts where the padding of the forward convolution ends, and is cut or filled up to its size.
ValueId convolve_transposed(Lowering& node, const TransposedConv& conv) {
  node.require(std::ranges::min(conv.strides) > 0, "the strides must be positive");
  const ValueId strides = node.list(conv.strides);
  const ValueId gaps = node.with_scalar("Sub", node.shape(conv.w, 2), 1);
  const ValueId window = node.with_scalar("Add", node.add("Mul", {gaps, node.list(conv.dilations)}), 1);
  const auto covered = [&](ValueId last) {
    return node.add("Add", {node.add("Mul", {last, strides}), window});
  };
  const ValueId reach = conv.is_same ? node.with_scalar("Sub", conv.output_sizes, 1)
                                     : node.add("Sub", {conv.output_sizes, window});
  const ValueId padding = node.add("Sub", {covered(node.add("Div", {reach, strides})), conv.output_sizes});
  const ValueId before = node.with_scalar("Div", node.with_scalar("Max", padding, 0), 2);
  const ValueId whole = covered(node.with_scalar("Sub", node.shape(conv.x, 2), 1));
  const ValueId cuts =
      node.concat({before, node.add("Sub", {node.add("Sub", {whole, before}), conv.output_sizes})});
  Attributes attributes{{"dilations", conv.dilations}, {"strides", conv.strides}};
  if (const std::optional<Tensor> known = node.known_tensor(cuts);
      known && std::ranges::min(to_ints(*known)) >= 0) {
    attributes.set("pads", to_ints(*known));
    return node.add("ConvTranspose", {conv.x, conv.w, conv.bias}, std::move(attributes));
  }
  const ValueId sums = node.add("ConvTranspose", {conv.x, conv.w}, std::move(attributes));
  const ValueId y = node.add("Pad", {sums, node.add("Neg", {cuts}), kNoValue, axes_from(node, sums, 2)});
  return conv.bias == kNoValue ? y : node.add("Add", {y, along_axis(node, conv.bias, y, 1)});
}

void lower_transpose_conv(Lowering& node) {
  const auto& options = node.options<fb::TransposeConv>();
  const ValueId y = convolve_transposed(node, {.x = image_of(node, 2),
                                               .w = node.widen(node.weights(1, {3, 0, 1, 2})),
                                               .bias = real_bias(node, 3, 2, 1),
                                               .output_sizes = node.slice(node.indices(0), 0, 1, 3),
                                               .strides = {options.stride_h(), options.stride_w()},
                                               .is_same = options.padding() == fb::Padding::Same});
  node.result(activate(node, options.activation(), y));
}

void lower_conv_3d_transpose(Lowering& node) {
  const auto& options = node.options<fb::Conv3D>();
  const ValueId y = convolve_transposed(
      node, {.x = image_of(node, 2, 5),
             .w = node.widen(node.weights(1, {4, 3, 0, 1, 2})),
             .bias = real_bias(node, 3, 2, 1),
             .output_sizes = node.slice(node.indices(0), 0, 1, 4),
             .strides = {options.stride_d(), options.stride_h(), options.stride_w()},
             .dilations = {options.dilation_d(), options.dilation_h(), options.dilation_w()},
             .is_same = options.padding() == fb::Padding::Same});
  node.result(activate(node, options.activation(), y));
}

// MediaPipe's. Its options are three int32: 1 for SAME or 2 for VALID, and the strides across and down.
void lower_biased_transpose_conv(Lowering& node) {
  std::array<int32_t, 3> options{};
  const std::span<const std::byte> bytes = node.reader().custom_options(node.saved());
  node.require(bytes.size() >= sizeof options, "its options are cut short");
  std::memcpy(options.data(), bytes.data(), sizeof options);
  const Shape declared = node.reader().shape_of(node.output_tensor());
  node.require(declared.size() == 4, "its result must have 4 axes");
  const ValueId x = image_of(node, 0);
  const Shape given = node.reader().shape_of(node.input_tensor(0));
  node.require(given.size() == 4, "its input must have 4 axes");
  const ValueId checked =
      expect_sizes(node, x, "the image", node.shape(x, 2), {node.list({given[1], given[2]})});
  node.result(convolve_transposed(node, {.x = checked,
                                         .w = node.widen(node.weights(1, {3, 0, 1, 2})),
                                         .bias = real_bias(node, 2, 0, 1),
                                         .output_sizes = node.list({declared[1], declared[2]}),
                                         .strides = {options[2], options[1]},
                                         .is_same = options[0] == 1}));
}

ValueId pooled(Lowering& node, std::string_view op, ValueId x) {
  const auto& options = node.options<fb::Pool2D>();
  const Shape kernel{options.filter_h(), options.filter_w()};
  Attributes window = window_of(node, options.padding(), {options.stride_h(), options.stride_w()});
  const bool is_global = node.known_size(x, 2) == kernel[0] && node.known_size(x, 3) == kernel[1] &&
                         (options.padding() == fb::Padding::Valid || window.integers("strides") == kernel);
  if (is_global && op == "AveragePool") return reduce_from(node, "ReduceMean", x, 2);
  window.set("kernel_shape", kernel);
  return node.add(op, {x}, std::move(window));
}

void lower_pool(Lowering& node) {
  node.ignore_scales();
  node.result(activate(node, node.options<fb::Pool2D>().activation(),
                       pooled(node, node.core_op(), image_of(node, 0))));
}

void lower_l2_pool(Lowering& node) {
  const ValueId x = image_of(node, 0);
  const ValueId roots = node.add("Sqrt", {pooled(node, "AveragePool", node.add("Mul", {x, x}))});
  node.result(activate(node, node.options<fb::Pool2D>().activation(), roots));
}

ValueId resized(Lowering& node, ValueId x, const char* mode, const char* transform, const char* rounding) {
  const ValueId sizes = node.concat({node.shape(x, 0, 2), node.reshape_to(node.indices(1), {2})});
  return node.add(
      "Resize", {x, kNoValue, kNoValue, sizes},
      {{"mode", mode}, {"coordinate_transformation_mode", transform}, {"nearest_mode", rounding}});
}

void lower_resize_bilinear(Lowering& node) {
  node.ignore_scales();
  const auto& options = node.options<fb::ResizeBilinear>();
  node.require(!options.align_corners() || !options.half_pixel_centers(),
               "it aligns both corners and centres");
  const char* unaligned = options.half_pixel_centers() ? "half_pixel" : "asymmetric";
  node.result(resized(node, image_of(node, 0), "linear",
                      options.align_corners() ? "align_corners" : unaligned, "floor"));
}

// LiteRT picks in float32, whose rounding can move a pick to the next pixel. It does not where the size is
// multiplied by a power of 2, and Resize is quicker than Gather.
void lower_resize_nearest(Lowering& node) {
  const auto& options = node.options<fb::ResizeNearest>();
  node.require(node.input_rank(0) == 4, "the input must have 4 axes");
  node.work_on_images();
  ValueId x = node.data(0);
  const ValueId sizes = node.reshape_to(node.indices(1), {2});
  const auto is_doubled = [&](int64_t axis) {
    const int64_t from = node.known_size(x, 2 + axis).value_or(0);
    const int64_t to = node.known_integer(node.slice(sizes, 0, axis, axis + 1)).value_or(0);
    return from > 0 && to > 0 && to % from == 0 && std::has_single_bit<uint64_t>(to / from);
  };
  if (!options.align_corners() && is_doubled(0) && is_doubled(1))
    return node.result(resized(node, x, "nearest", "asymmetric", "floor"));
  const auto real = [&](ValueId count) { return node.cast(count, DType::kF32); };
  for (const int64_t axis : {2, 3}) {
    const ValueId to = node.add("Gather", {sizes, node.index(axis - 2)});
    const ValueId last = node.with_scalar("Sub", node.size(x, axis), 1);
    ValueId step = node.add("Div", {real(node.size(x, axis)), real(to)});
    if (options.align_corners()) {
      const ValueId aligned = node.add("Div", {real(last), real(node.with_scalar("Sub", to, 1))});
      step = node.add("Where", {node.with_scalar("Greater", to, 1), aligned, step});
    }
    const ValueId centres =
        node.with_scalar("Add", real(node.iota(to)), options.half_pixel_centers() ? 0.5 : 0);
    ValueId places = node.cast(node.add("Mul", {centres, step}), DType::kF64);
    if (options.align_corners()) places = node.with_scalar("Add", places, 0.5);
    x = node.add("Gather", {x, node.add("Min", {node.cast(places, DType::kI64), last})}, {{"axis", axis}});
  }
  node.result(x);
}

// TFLite's alpha multiplies the sum of the squares, and not their mean.
void lower_local_response_norm(Lowering& node) {
  const auto& options = node.options<fb::LocalResponseNorm>();
  node.require(options.radius() >= 0, "the radius is negative");
  const int64_t size = 2 * int64_t{options.radius()} + 1;
  node.result(local_response_norm(node, image_of(node, 0), size, options.alpha() * static_cast<double>(size),
                                  options.beta(), options.bias()));
}

void lower_depth_to_space(Lowering& node) {
  node.work_on_images();
  node.result(depth_to_space(node, node.data(0), node.options<fb::DepthToSpace>().block_size(), true));
}

void lower_space_to_depth(Lowering& node) {
  node.work_on_images();
  node.result(space_to_depth(node, node.data(0), node.options<fb::SpaceToDepth>().block_size(), true));
}

}  // namespace

std::vector<LoweringDef> image_lowerings() {
  return {
      {"AVERAGE_POOL_2D", lower_pool, "AveragePool"},
      {"CONV_2D", lower_conv_2d<fb::Conv2D>},
      {"CONV_3D", lower_conv_3d},
      {"CONV_3D_TRANSPOSE", lower_conv_3d_transpose},
      {.op = "CUSTOM Convolution2DTransposeBias",
       .lower = lower_biased_transpose_conv,
       .limits = "At the file's own image size."},
      {"DEPTHWISE_CONV_2D", lower_conv_2d<fb::DepthwiseConv2D>},
      {"DEPTH_TO_SPACE", lower_depth_to_space},
      {"L2_POOL_2D", lower_l2_pool},
      {"LOCAL_RESPONSE_NORMALIZATION", lower_local_response_norm},
      {"MAX_POOL_2D", lower_pool, "MaxPool"},
      {"RESIZE_BILINEAR", lower_resize_bilinear},
      {"RESIZE_NEAREST_NEIGHBOR", lower_resize_nearest},
      {"SPACE_TO_DEPTH", lower_space_to_depth},
      {"TRANSPOSE_CONV", lower_transpose_conv},
  };
}

}  // namespace npurt::tflite
