// Convolution and max pooling of 8-bit images. A blocked pixel's 16 channels are four words, which
// PaddedImage moves as if they were floats. A plain image has four channels at most, which may lie
// last, and its pixels become one word each.
#include "backends/cpu/conv/int8_conv.h"

#include <algorithm>
#include <bit>

#include "backends/cpu/conv/image_traits.h"
#include "backends/cpu/conv/int8_winograd.h"
#include "backends/cpu/conv/padded_image.h"
#include "backends/cpu/gemm/int8_gemm.h"
#include "backends/cpu/row_shares.h"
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
        is_blocked(step.is_blocked(0)),
        output(step.base_sizes(step.node().outputs[0], context)),
        blocks(is_blocked ? x.sizes[1] : 1),
        planes(x.sizes[0] * blocks),
        window(read_window(step.node().parameters, context.symbols)),
        sizes(spatial_sizes(step.base_sizes(step.node().inputs[0], context))),
        padded(window, sizes, spatial_sizes(output), is_blocked ? kPixelWords : 1) {}

  int64_t plane_bytes() const { return padded.plane_floats() * kStepDepth; }
  int64_t padded_rows() const { return padded.plane_floats() / padded.row_floats(); }

  const uint8_t* plane(std::byte* const* buffers, int64_t index) const {
    return x.data<uint8_t>(buffers) + index / blocks * x.strides[0] + index % blocks * x.strides[1];
  }

  // Returns where these rows are with their padding: in `room`, unless they need none.
  const uint8_t* pad(const uint8_t* plane, Range rows, int32_t fill, uint8_t* room) const {
    if (!padded.needs_copy()) return plane + rows.begin * padded.row_floats() * kStepDepth;
    padded.copy_rows(reinterpret_cast<const float*>(plane), rows.begin, rows.size(),
                     std::bit_cast<float>((fill & 0xff) * 0x01010101U), reinterpret_cast<float*>(room));
    return room;
  }

  BoundInput x;
  DType dtype;
  bool is_blocked;
  Shape output;
  int64_t blocks;
  int64_t planes;
  Window window;
  Shape sizes;
  PaddedImage padded;
};

class BoundInt8Conv : public BoundKernel {
 public:
  BoundInt8Conv(const PreparedStep& step, const BindContext& context)
      : image_(step, context),
        is_copied_(image_.padded.needs_copy() || needs_flip(image_.dtype) || !image_.is_blocked),
        kernels_(int8_panel_kernels(step.isa)),
        gemm_(step, context,
              product_shape(step.base_sizes(step.node().inputs[1], context),
                            step.node().attributes.integer("group")),
              image_.dtype) {
    flops = gemm_.flops();
    micro_kernel = int8_micro_kernel(step.isa).name;
    scratch_bytes = gemm_.scratch_bytes();
    if (is_copied_) copy_bytes_ = checked_mul(image_.planes, image_.plane_bytes());
    workspace_bytes = copy_bytes_;
    const Shape& output = image_.output;
    shares_rows_ = shares_rows(output[0], output[2], element_count(spatial_sizes(output)), context.threads);
    copy_work_ = Workload::cold(copy_bytes_);
    if (shares_rows_) copy_work_ = copy_work_.at_most(context.threads);
    if (!image_.is_blocked && image_.padded.needs_copy())
      workspace_bytes += checked_mul(image_.planes, element_count(image_.sizes) * kStepDepth);
  }

  void run(const RunContext& context) override {
    if (!is_copied_) return gemm_.run({image_.x.data<uint8_t>(context.buffers)}, context);
    share_planes(context, image_.planes, image_.padded_rows(), shares_rows_, copy_work_,
                 [&](int64_t plane, Range rows) { copy_rows(context, plane, rows); });
    gemm_.run({reinterpret_cast<const uint8_t*>(context.workspace)}, context);
  }

 private:
  // To the workspace, as the tile reads them.
  void copy_rows(const RunContext& context, int64_t plane, Range rows) const {
    auto* copy = reinterpret_cast<uint8_t*>(context.workspace);
    const uint8_t* source = image_.plane(context.buffers, plane);
    if (!image_.is_blocked) {
      // The words of an image with nothing to pad go straight to their place.
      const int64_t pixels = element_count(image_.sizes);
      const auto first_pixel = [&](int64_t row) {
        return std::clamp<int64_t>(row - image_.window.pads_begin[0], 0, image_.sizes[0]) *
               (pixels / image_.sizes[0]);
      };
      const int64_t first = first_pixel(rows.begin);
      uint8_t* words = copy + (image_.padded.needs_copy() ? copy_bytes_ : 0) + plane * pixels * kStepDepth;
      const int64_t channels = image_.x.sizes[1];
      const int64_t count = first_pixel(rows.end) - first;
      if (image_.x.strides[1] == 1) {
        kernels_.spread(source + first * channels, channels, count, words + first * kStepDepth);
      } else {
        kernels_.interleave(source + first, pixels, channels, count, words + first * kStepDepth);
      }
      source = words;
    }
    const bool flips = needs_flip(image_.dtype);
    const int64_t row_bytes = image_.padded.row_floats() * kStepDepth;
    uint8_t* room = copy + plane * image_.plane_bytes() + rows.begin * row_bytes;
    source = image_.pad(source, rows, gemm_.zero_point(context.buffers) ^ (flips ? 0x80 : 0), room);
    if (flips) kernels_.flip(source, rows.size() * row_bytes, room);
  }

  Int8GemmShape product_shape(const Shape& weights, int64_t groups) const {
    const PaddedImage& padded = image_.padded;
    Int8GemmShape shape{.items = image_.output[0],
                        .rows = element_count(spatial_sizes(image_.output)),
                        .channels = weights[1],
                        .taps = padded.tap_count(),
                        .columns = weights[0],
                        .groups = groups,
                        .blocked_result = true};
    const int64_t blocks = image_.blocks;
    shape.a_rows.push(shape.items,
                      is_copied_ ? blocks * padded.plane_floats() : image_.x.strides[0] / kStepDepth);
    padded.push_positions(shape.a_rows);
    Walk steps;
    steps.push(blocks, padded.plane_floats());
    steps.push(image_.is_blocked ? kPixelWords : 1, 1);
    padded.push_taps(steps);
    shape.a_steps = steps.offsets(groups * ceil_div(shape.channels, kStepDepth) * shape.taps);
    return shape;
  }

  Int8Image image_;
  bool is_copied_;
  int64_t copy_bytes_ = 0;
  bool shares_rows_;
  Workload copy_work_{};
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
      const uint8_t* plane = image_.pad(image_.plane(context.buffers, index), {0, image_.padded_rows()},
                                        is_signed ? -128 : 0, reinterpret_cast<uint8_t*>(scratch));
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
  Bound winograd = step.is_blocked(0) ? bind_int8_winograd(step, context) : nullptr;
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

// A network's first layer, whose image would grow several times over in blocks.
bool takes_int8_stem(const Graph& graph, const Node& node) {
  return takes_int8_conv(graph, node) && graph.dims(node.inputs[0])[1].constant() <= kStepDepth;
}

constexpr KernelTraits stem_traits() {
  KernelTraits traits = on_blocks("int8_conv", int8_filter_layout, KernelTraits::Input::kEither);
  traits.channels_last = true;
  return traits;
}

}  // namespace

std::optional<WeightLayout> int8_filter_layout(const Node& /*node*/, size_t input, DType /*dtype*/,
                                               int rank) {
  if (input != 1 || rank < 2) return std::nullopt;
  return WeightLayout{axes_then(0, rank, {{0, kBlock}, {1, kStepDepth}}), "O1I1HWO0I0"};
}

extern constexpr TunedKernel kInt8StemKernel{
    .traits = stem_traits(), .takes = takes_int8_stem, .bind = bind_int8_conv};

extern constexpr TunedKernel kInt8ConvKernel{
    .traits = on_blocks("int8_conv", int8_filter_layout), .takes = takes_int8_conv, .bind = bind_int8_conv};

extern constexpr TunedKernel kInt8PoolKernel{.traits = {.name = "int8_pool",
                                                        .strided_batch = true,
                                                        .input = KernelTraits::Input::kBlocked,
                                                        .blocked_output = true},
                                             .takes = takes_int8_pool,
                                             .bind = bind_as<BoundInt8Pool>};

}  // namespace npurt::cpu
