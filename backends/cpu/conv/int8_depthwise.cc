// Depthwise convolution of blocked 8-bit images. A task walks down a part of one plane a few rows at a time,
// and hands their sums to the epilogue while they are in the first-level cache.
#include <algorithm>

#include "backends/cpu/carver.h"
#include "backends/cpu/conv/image_traits.h"
#include "backends/cpu/conv/int8_conv.h"
#include "backends/cpu/conv/simd/int8_depthwise_rows.h"
#include "backends/cpu/gemm/int8_output.h"
#include "backends/cpu/row_shares.h"
#include "base/checked.h"
#include "fusion/layout/weight_layouts.h"
#include "graph/ops/nn/window.h"
#include "graph/ops/quantized/integer_products.h"

namespace npurt::cpu {
namespace {

// A wider image is cut into strips, so that its ring stays in the first-level cache.
constexpr int64_t kWidestStrip = 128;
// The new entries and the sums of the rows that are taken together, which have 64 bytes each.
constexpr int64_t kChunkEntries = 400;
// Each band widens the rows that it shares with the one before, so it is not made lower for threads.
constexpr int64_t kLowestBand = 8;

// A 1-D image is a single row.
WindowAxis window_axis(const Window& window, const Shape& input, size_t from_end) {
  if (from_end >= window.kernel.size()) return {};
  const size_t axis = window.kernel.size() - 1 - from_end;
  // The kernel counts in bytes along the padded axis.
  checked_mul(checked_add(checked_add(input[axis + 2], window.strides[axis]),
                          checked_add(checked_add(window.pads_begin[axis], window.pads_end[axis]),
                                      window.dilations[axis])),
              4 * kBlock);
  return {.length = input[axis + 2],
          .taps = window.kernel[axis],
          .stride = window.strides[axis],
          .dilation = window.dilations[axis],
          .pad = window.pads_begin[axis]};
}

PairedWindow pair_taps(const Window& window, const Shape& input, int64_t columns) {
  const WindowAxis across = window_axis(window, input, 0);
  const int64_t pairs = ceil_div(across.taps, 2);
  const int64_t apart = 2 * across.dilation / across.stride;
  const bool share_run = 2 * across.dilation % across.stride == 0 && apart <= columns;
  const int64_t pair_entries = share_run ? apart : columns;
  return {.down = window_axis(window, input, 1),
          .across = across,
          .pairs = pairs,
          .runs = share_run ? 1 : pairs,
          .pair_entries = pair_entries,
          .row_entries = columns + (pairs - 1) * pair_entries};
}

class BoundInt8Depthwise : public BoundKernel {
 public:
  BoundInt8Depthwise(const PreparedStep& step, const BindContext& context)
      : BoundInt8Depthwise(step, context, step.base_sizes(step.node().outputs[0], context)) {}

  void run(const RunContext& context) override {
    const int32_t zero_point = output_.a_zero_point(context.buffers);
    share(context, units_, Workload::tiled(2 * flops), [&](int64_t unit, std::byte* scratch) {
      run_part(unit, zero_point, context.buffers, carve(scratch));
    });
  }

 private:
  struct Scratch {
    int32_t* filter;
    int32_t* ring;
    int32_t* sums;
    std::byte* epilogue;
    int64_t bytes;
  };

  BoundInt8Depthwise(const PreparedStep& step, const BindContext& context, const Shape& result)
      : x_(step.input(0, context)),
        w_(step.input(1, context)),
        is_signed_(step.plan.graph.dtype(step.node().inputs[0]) == DType::kI8),
        kernels_(int8_depthwise_kernels(step.isa)),
        blocks_(ceil_div(result[1], kBlock)),
        rows_(result.size() > 3 ? result[2] : 1),
        strips_(Cut::at_most(result.back(), kWidestStrip)),
        window_(pair_taps(read_window(step.node().parameters, context.symbols),
                          step.base_sizes(step.node().inputs[0], context), strips_.longest())),
        output_(step, context, {rows_ * result.back(), blocks_, true}, result[1]) {
    const WindowAxis& down = window_.down;
    const int64_t strips = result[0] * blocks_ * strips_.blocks;
    const int64_t bands = std::min(ceil_div(balancing_tasks(context.threads), strips), rows_ / kLowestBand);
    bands_outside_ = shares_rows(result[0], rows_, rows_ * result.back(), context.threads);
    bands_ =
        Cut::into(rows_, bands_outside_ ? round_up(std::max<int64_t>(bands, 1), context.threads) : bands);
    units_ = strips * bands_.blocks;
    // The epilogue takes consecutive pixels.
    const int64_t fitting = kChunkEntries / strips_.length / (1 + down.stride);
    chunk_rows_ =
        strips_.blocks > 1 ? 1 : Cut::at_most(bands_.longest(), std::max<int64_t>(fitting, 1)).longest();
    ring_rows_ = std::min((chunk_rows_ - 1) * down.stride + down.span(), down.length);
    place_rows();
    flops = checked_mul(element_count(result), 2 * down.taps * window_.across.taps);
    const int64_t ring_words = checked_mul(ring_rows_ + 1, window_.row_entries * kBlock);
    byte_size(DType::kI32, ring_words);  // Throws if offsets could overflow.
    epilogue_bytes_ = output_.scratch_bytes(chunk_rows_ * strips_.longest(), 1);
    scratch_bytes = carve(nullptr).bytes;
  }

  void place_rows() {
    const WindowAxis& down = window_.down;
    for (int64_t y = 0; y < down.length; ++y)
      row_places_.push_back((y % ring_rows_ + 1) * window_.row_entries * kBlock);
    tap_places_.reserve(checked_mul(rows_, down.taps * window_.pairs));
    for (int64_t row = 0; row < rows_; ++row) {
      for (int64_t tap = 0; tap < down.taps; ++tap) {
        const int64_t y = row * down.stride - down.pad + tap * down.dilation;
        for (int64_t pair = 0; pair < window_.pairs; ++pair)
          tap_places_.push_back((y >= 0 && y < down.length ? row_places_[y] : 0) +
                                pair * window_.pair_entries * kBlock);
      }
    }
    window_.row_places = row_places_.data();
    window_.tap_places = tap_places_.data();
  }

  Scratch carve(std::byte* scratch) const {
    Carver carver(scratch);
    return {carver.take<int32_t>((window_.down.taps * window_.pairs + 1) * kBlock),
            carver.take<int32_t>((ring_rows_ + 1) * window_.row_entries * kBlock),
            carver.take<int32_t>(chunk_rows_ * strips_.longest() * kBlock),
            carver.take<std::byte>(epilogue_bytes_), carver.bytes()};
  }

  void run_part(int64_t unit, int32_t zero_point, std::byte* const* buffers, const Scratch& scratch) const {
    const int64_t parts = bands_.blocks * strips_.blocks;
    const int64_t item = unit / parts / blocks_;
    const int64_t block = (bands_outside_ ? unit : unit / parts) % blocks_;
    const int64_t part = (bands_outside_ ? unit / blocks_ : unit) % parts;
    const Range band = parts == 1 ? Range{0, rows_} : bands_.range(part / strips_.blocks);
    const Int8DepthwiseArgs args{
        .window = window_,
        .image = x_.data<uint8_t>(buffers) + item * x_.strides[0] + block * x_.strides[1],
        .is_signed = is_signed_,
        .zero_point = zero_point,
        .columns = parts == 1 ? Range{0, strips_.length} : strips_.range(part % strips_.blocks),
        .filter = scratch.filter,
        .ring = scratch.ring};
    const WindowAxis& down = window_.down;
    PanelParameters parameters;
    output_.read(buffers, block, parameters);
    kernels_.begin(args, {w_.data<int8_t>(buffers) + block * w_.strides[0], parameters.zero_points.data(),
                          parameters.starts.data()});
    int64_t widened = 0;
    for (int64_t row = band.begin; row < band.end; row += chunk_rows_) {
      const Range chunk{row, std::min(row + chunk_rows_, band.end)};
      const Range fresh{std::max(widened, row * down.stride - down.pad),
                        std::min((chunk.end - 1) * down.stride - down.pad + down.span(), down.length)};
      if (fresh.size() > 0) {
        kernels_.widen_rows(args, fresh);
        widened = fresh.end;
      }
      kernels_.sum_rows(args, chunk, scratch.sums);
      output_.finish(
          {item, row * strips_.length + args.columns.begin, chunk.size() * args.columns.size(), block, 1}, 0,
          scratch.sums, parameters, buffers, scratch.epilogue);
    }
  }

  BoundInput x_;
  BoundInput w_;
  bool is_signed_;
  Int8DepthwiseKernels kernels_;
  int64_t blocks_;
  int64_t rows_;
  Cut strips_;
  PairedWindow window_;
  Int8Output output_;
  Cut bands_;
  bool bands_outside_;  // Consecutive units are the blocks of one strip of a band.
  int64_t units_;       // Strips of the bands of all planes.
  int64_t chunk_rows_;
  int64_t ring_rows_;
  int64_t epilogue_bytes_;
  Shape row_places_;
  Shape tap_places_;
};

bool takes_int8_depthwise(const Graph& graph, const Node& node) {
  const std::optional<Shape> weights = constant_shape(graph.dims(node.inputs[1]));
  return weights && graph.dims(node.inputs[0])[1].is_constant() &&
         integer::is_depthwise(*weights, node.attributes.integer("group"));
}

}  // namespace

extern constexpr TunedKernel kInt8DepthwiseKernel{.traits = on_blocks("int8_depthwise", int8_filter_layout),
                                                  .takes = takes_int8_depthwise,
                                                  .bind = bind_as<BoundInt8Depthwise>,
                                                  .is_shareable = always_shareable};

}  // namespace npurt::cpu
