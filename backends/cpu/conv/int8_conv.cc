// Convolution and max pooling of blocked 8-bit images. A pixel's 16 channels are four words, which
// PaddedImage moves as if they were floats.
#include "backends/cpu/conv/int8_conv.h"

#include <bit>

#include "backends/cpu/conv/image_traits.h"
#include "backends/cpu/conv/int8_winograd.h"
#include "backends/cpu/conv/padded_image.h"
#include "backends/cpu/gemm/int8_gemm.h"
#include "backends/cpu/work_sharing.h"
#include "base/checked.h"
#include "fusion/layout/weight_layouts.h"
#include "graph/ops/quantized/integer_products.h"

namespace npurt::cpu {
namespace {

constexpr int64_t kPixelWords = kBlock / kStepDepth;

// Input 0 of a sliding-window node.
struct Int8Image {
  Int8Image(const PreparedStep& step, const BindContext& context)
      : x(step.input(0, context)),
        dtype(step.plan.graph.dtype(step.node().inputs[0])),
        output(step.base_sizes(step.node().outputs[0], context)),
        planes(x.sizes[0] * x.sizes[1]),
        padded(read_window(step.node().parameters, context.symbols),
               spatial_sizes(step.base_sizes(step.node().inputs[0], context)), spatial_sizes(output),
               kPixelWords) {}

  int64_t plane_bytes() const { return padded.plane_floats() * kStepDepth; }

  // With its padding, which is written to `room` if there is any.
  const uint8_t* plane(std::byte* const* buffers, int64_t index, int32_t fill, uint8_t* room) const {
    const uint8_t* source =
        x.data<uint8_t>(buffers) + index / x.sizes[1] * x.strides[0] + index % x.sizes[1] * x.strides[1];
    if (!padded.needs_copy()) return source;
    padded.copy_plane(reinterpret_cast<const float*>(source),
                      std::bit_cast<float>((fill & 0xff) * 0x01010101U), reinterpret_cast<float*>(room));
    return room;
  }

  BoundInput x;
  DType dtype;
  Shape output;
  int64_t planes;
  PaddedImage padded;
};

class BoundInt8Conv : public BoundKernel {
 public:
  BoundInt8Conv(const PreparedStep& step, const BindContext& context)
      : image_(step, context),
        is_copied_(image_.padded.needs_copy() || needs_flip(image_.dtype)),
        kernels_(int8_panel_kernels(step.isa)),
        gemm_(step, context,
              product_shape(step.base_sizes(step.node().inputs[1], context),
                            step.node().attributes.integer("group")),
              image_.dtype) {
    flops = gemm_.flops();
    scratch_bytes = gemm_.scratch_bytes();
    if (is_copied_) workspace_bytes = checked_mul(image_.planes, image_.plane_bytes());
  }

  void run(const RunContext& context) override {
    if (!is_copied_) return gemm_.run({image_.x.data<uint8_t>(context.buffers)}, context);
    auto* copy = reinterpret_cast<uint8_t*>(context.workspace);
    const bool flips = needs_flip(image_.dtype);
    const int32_t fill = gemm_.zero_point(context.buffers) ^ (flips ? 0x80 : 0);
    share(context, image_.planes, Workload::cold(workspace_bytes),
          [&](int64_t index, std::byte* /*scratch*/) {
            uint8_t* room = copy + index * image_.plane_bytes();
            const uint8_t* plane = image_.plane(context.buffers, index, fill, room);
            if (flips) kernels_.flip(plane, image_.plane_bytes(), room);
          });
    gemm_.run({copy}, context);
  }

 private:
  Int8GemmShape product_shape(const Shape& weights, int64_t groups) const {
    const PaddedImage& padded = image_.padded;
    Int8GemmShape shape{.items = image_.output[0],
                        .rows = element_count(spatial_sizes(image_.output)),
                        .channels = weights[1],
                        .taps = padded.tap_count(),
                        .columns = weights[0],
                        .groups = groups,
                        .blocked_result = true};
    const int64_t blocks = image_.x.sizes[1];
    shape.a_rows.push(shape.items,
                      is_copied_ ? blocks * padded.plane_floats() : image_.x.strides[0] / kStepDepth);
    padded.push_positions(shape.a_rows);
    Walk steps;
    steps.push(blocks, padded.plane_floats());
    steps.push(kPixelWords, 1);
    padded.push_taps(steps);
    shape.a_steps = steps.offsets(groups * ceil_div(shape.channels, kStepDepth) * shape.taps);
    return shape;
  }

  Int8Image image_;
  bool is_copied_;
  Int8PanelKernels kernels_;
  Int8Gemm gemm_;
};

class BoundInt8Pool : public BoundKernel {
 public:
  BoundInt8Pool(const PreparedStep& step, const BindContext& context)
      : image_(step, context), target_(step.node().outputs[0]), kernels_(int8_panel_kernels(step.isa)) {
    Walk walk;
    image_.padded.push_positions(walk);
    pixels_ = walk.offsets(element_count(spatial_sizes(image_.output)));
    image_.padded.push_taps(walk = {});
    taps_ = walk.offsets(image_.padded.tap_count());
    flops = checked_mul(element_count(image_.output), std::ssize(taps_));
    if (image_.padded.needs_copy()) scratch_bytes = image_.plane_bytes();
  }

  void run(const RunContext& context) override {
    const bool is_signed = image_.dtype == DType::kI8;
    auto* out = reinterpret_cast<uint8_t*>(context.buffers[target_]);
    share(context, image_.planes, Workload::streamed(flops), [&](int64_t index, std::byte* scratch) {
      const uint8_t* plane =
          image_.plane(context.buffers, index, is_signed ? -128 : 0, reinterpret_cast<uint8_t*>(scratch));
      kernels_.window_maximum(plane, is_signed, pixels_, taps_, out + index * std::ssize(pixels_) * kBlock);
    });
  }

 private:
  Int8Image image_;
  ValueId target_;
  Int8PanelKernels kernels_;
  Shape pixels_;
  Shape taps_;
};

Bound bind_int8_conv(const PreparedStep& step, const BindContext& context) {
  Bound winograd = bind_int8_winograd(step, context);
  return winograd ? std::move(winograd) : bind_as<BoundInt8Conv>(step, context);
}

bool takes_int8_pool(const Graph& graph, const Node& node) {
  const DType dtype = graph.dtype(node.inputs[0]);
  return (dtype == DType::kI8 || dtype == DType::kU8) && graph.dims(node.inputs[0])[1].is_constant();
}

bool takes_int8_conv(const Graph& graph, const Node& node) {
  const std::optional<Shape> weights = constant_shape(graph.dims(node.inputs[1]));
  return weights && graph.dims(node.inputs[0])[1].is_constant() &&
         integer::has_wide_groups(*weights, node.attributes.integer("group"));
}

}  // namespace

std::optional<WeightLayout> int8_filter_layout(const Node& /*node*/, size_t input, DType /*dtype*/,
                                               int rank) {
  if (input != 1 || rank < 2) return std::nullopt;
  return WeightLayout{axes_then(0, rank, {{0, kBlock}, {1, kStepDepth}}), "O1I1HWO0I0"};
}

extern constexpr TunedKernel kInt8ConvKernel{
    .traits = on_blocks("int8_conv", int8_filter_layout), .takes = takes_int8_conv, .bind = bind_int8_conv};

extern constexpr TunedKernel kInt8PoolKernel{.traits = {.name = "int8_pool",
                                                        .strided_batch = true,
                                                        .input = KernelTraits::Input::kBlocked,
                                                        .blocked_output = true},
                                             .takes = takes_int8_pool,
                                             .bind = bind_as<BoundInt8Pool>};

}  // namespace npurt::cpu
