#include "backends/cpu/conv/int8_winograd.h"

#include <algorithm>

#include "backends/cpu/carver.h"
#include "backends/cpu/conv/simd/int8_winograd_tiles.h"
#include "backends/cpu/gemm/int8_output.h"
#include "backends/cpu/gemm/micro_kernels.h"
#include "backends/cpu/gemm/simd/int8_panels.h"
#include "backends/cpu/work_sharing.h"
#include "base/checked.h"
#include "fusion/layout/weight_layouts.h"
#include "graph/ops/nn/window.h"
#include "graph/ops/quantized/quantized.h"

namespace npurt::cpu {
namespace int8_winograd {
namespace {

// A task takes a rectangle of tiles through some panels.
struct Tiling {
  Tiling(const Shape& output, int64_t channels) : quads(ceil_div(channels, kStepDepth)) {
    // Many tiles repay the filters' transform, but their windows should stay in the second-level cache.
    const int64_t most = std::clamp<int64_t>(4096 / channels, 28, 56);
    across = Cut::at_most(ceil_div(output[3], kTileSide), most);
    down = Cut::at_most(ceil_div(output[2], kTileSide), most / across.longest());
    blocks = Cut::at_most(ceil_div(channels, kBlock), kMostChannels / kBlock);
  }

  int64_t most_tiles() const { return across.longest() * down.longest(); }
  int64_t rectangles() const { return across.blocks * down.blocks; }

  // For an item, in the unit of form_cost().
  float cost(int64_t panels) const {
    constexpr float kWindowCost = 130;  // For a tile and a block.
    constexpr float kProductCost = 98;  // For a tile, a quad and a panel.
    constexpr float kResultCost = 180;  // For a tile, a panel and a product.
    constexpr float kFilterCost = 330;  // For a rectangle, a quad and a panel.
    const auto times = [](int64_t a, int64_t b) { return static_cast<float>(a) * static_cast<float>(b); };
    const float tile = kWindowCost * times(blocks.length, 1) + kProductCost * times(quads, panels) +
                       kResultCost * times(blocks.blocks, panels);
    return tile * times(across.length, down.length) + kFilterCost * times(rectangles(), quads * panels);
  }

  int64_t quads;
  Cut across{};
  Cut down{};
  Cut blocks{};  // Of channels, for each product.
};

class BoundWinograd : public BoundKernel {
 public:
  BoundWinograd(const PreparedStep& step, const BindContext& context, const Window& window, Shape output,
                const Tiling& tiling)
      : x_(step.input(quantized::kA, context)),
        w_(step.input(quantized::kB, context)),
        is_signed_(step.plan.graph.dtype(step.node().inputs[0]) == DType::kI8),
        image_(step.base_sizes(step.node().inputs[0], context)),
        sizes_(std::move(output)),
        pads_(window.pads_begin),
        tiling_(tiling),
        panels_(Cut::into(ceil_div(sizes_[1], kBlock), 1)),
        kernels_(kernels(step.isa)),
        output_(step, context, {sizes_[2] * sizes_[3], panels_.length, true}, sizes_[1]) {
    flops = checked_mul(element_count(sizes_), 2 * 9 * image_[1]);
    scratch_bytes = carve(nullptr).bytes;
    // Each share of the panels transforms the windows again, so narrow ones are only for idle threads.
    constexpr int64_t kFewPanels = 4;
    const int64_t rectangles = sizes_[0] * tiling_.rectangles();
    const int64_t for_balance =
        std::min(ceil_div(balancing_tasks(context.threads), rectangles), panels_.length / kFewPanels);
    panels_ = Cut::into(panels_.length, std::max(for_balance, ceil_div(context.threads, rectangles)));
  }

  void run(const RunContext& context) override {
    const int64_t rectangles = tiling_.rectangles();
    share(context, sizes_[0] * rectangles * panels_.blocks, Workload::tiled(flops / 4),
          [&](int64_t index, std::byte* scratch) {
            const int64_t rectangle = index / panels_.blocks % rectangles;
            const Task task{.item = index / panels_.blocks / rectangles,
                            .down = tiling_.down.range(rectangle / tiling_.across.blocks),
                            .across = tiling_.across.range(rectangle % tiling_.across.blocks),
                            .buffers = context.buffers,
                            .scratch = carve(scratch)};
            transform_windows(task);
            const Range panels = panels_.range(index % panels_.blocks);
            for (int64_t panel = panels.begin; panel < panels.end; ++panel) compute_panel(task, panel);
          });
  }

 private:
  struct Scratch {
    int16_t* windows;  // [product][group][position][tile][channel]
    int16_t* filters;
    int32_t* products;
    int32_t* sums;  // The rectangle's pixels, row by row.
    std::byte* epilogue;
    int64_t bytes;
  };
  struct Task {
    int64_t tiles() const { return down.size() * across.size(); }
    // Of the group that begins with `tile`, for some blocks of channels.
    int16_t* windows(Range blocks, int64_t tile) const {
      return scratch.windows +
             (blocks.begin * round_up(tiles(), kGroupTiles) + tile * blocks.size()) * kPositions * kBlock;
    }

    int64_t item;
    Range down;
    Range across;
    std::byte* const* buffers;
    Scratch scratch;
  };

  Scratch carve(std::byte* scratch) const {
    Carver carver(scratch);
    const int64_t pixels = tiling_.most_tiles() * kTileSide * kTileSide;
    return {carver.take<int16_t>(checked_mul(
                round_up(tiling_.most_tiles(), kGroupTiles) * kPositions * kBlock, tiling_.blocks.length)),
            carver.take<int16_t>(kPositions * kFilterStride),
            carver.take<int32_t>(kGroupTiles * kPositions * kBlock),
            carver.take<int32_t>(pixels * kBlock),
            carver.take<std::byte>(output_.scratch_bytes(pixels, 1)),
            carver.bytes()};
  }

  // The part of a tile's window that lies within the image, along an axis.
  Range within(int axis, int64_t tile) const {
    const int64_t first = tile * kTileSide - pads_[axis];
    const int64_t begin = std::clamp<int64_t>(-first, 0, kWindowSide);
    return {begin, std::clamp(image_[2 + axis] - first, begin, kWindowSide)};
  }

  void transform_windows(const Task& task) const {
    const uint8_t* image = x_.data<uint8_t>(task.buffers) + task.item * x_.strides[0];
    WindowArgs args{.row_stride = image_[3] * kBlock,
                    .block_stride = x_.strides[1],
                    .is_signed = is_signed_,
                    .zero_point = output_.a_zero_point(task.buffers)};
    for (int64_t product = 0; product < tiling_.blocks.blocks; ++product) {
      const Range blocks = tiling_.blocks.range(product);
      args.blocks = blocks.size();
      int64_t tile = 0;
      for (int64_t y = task.down.begin; y < task.down.end; ++y) {
        for (int64_t x = task.across.begin; x < task.across.end; ++x, ++tile) {
          const Range rows = within(0, y);
          const Range columns = within(1, x);
          const bool is_outside = rows.size() == 0 || columns.size() == 0;
          const int64_t pixel =
              (y * kTileSide - pads_[0] + rows.begin) * image_[3] + x * kTileSide - pads_[1] + columns.begin;
          args.pixels = image + blocks.begin * x_.strides[1] + (is_outside ? 0 : pixel * kBlock);
          args.top = rows.begin;
          args.bottom = is_outside ? rows.begin : rows.end;
          args.left = columns.begin;
          args.right = columns.end;
          args.transformed =
              task.windows(blocks, tile - tile % kGroupTiles) + tile % kGroupTiles * blocks.size() * kBlock;
          kernels_.transform_window(args);
        }
      }
    }
  }

  void compute_panel(const Task& task, int64_t panel) const {
    const Scratch& scratch = task.scratch;
    const int64_t top = task.down.begin * kTileSide;
    const int64_t left = task.across.begin * kTileSide;
    const int64_t height = std::min(task.down.size() * kTileSide, sizes_[2] - top);
    const int64_t width = std::min(task.across.size() * kTileSide, sizes_[3] - left);
    PanelParameters parameters;
    output_.read(task.buffers, panel, parameters);
    const int8_t* steps = w_.data<int8_t>(task.buffers) + panel * tiling_.quads * 9 * kStepBytes;
    for (int64_t product = 0; product < tiling_.blocks.blocks; ++product) {
      const Range blocks = tiling_.blocks.range(product);
      const int64_t quads =
          std::min(blocks.end * kBlock / kStepDepth, tiling_.quads) - blocks.begin * kBlock / kStepDepth;
      kernels_.transform_filters(steps, quads, scratch.filters);
      steps += quads * 9 * kStepBytes;
      int64_t y = 0;
      int64_t x = 0;
      for (int64_t first = 0; first < task.tiles(); first += kGroupTiles) {
        const int64_t tiles = std::min(kGroupTiles, task.tiles() - first);
        kernels_.multiply({task.windows(blocks, first), tiles, blocks.size(), scratch.filters, quads,
                           scratch.products, first == 0 && panel + 1 < panels_.length ? steps : nullptr});
        for (int64_t tile = 0; tile < tiles; ++tile) {
          kernels_.transform_results({scratch.products + tile * kPositions * kBlock,
                                      std::min(kTileSide, height - y), std::min(kTileSide, width - x),
                                      product == 0 ? parameters.starts.data() : nullptr,
                                      scratch.sums + (y * width + x) * kBlock, width * kBlock});
          x += kTileSide;
          if (x < width) continue;
          x = 0;
          y += kTileSide;
        }
      }
    }
    // Whole rows of the image follow one another.
    const int64_t rows = width == sizes_[3] ? height : 1;
    for (int64_t y = 0; y < height; y += rows)
      output_.finish({task.item, (top + y) * sizes_[3] + left, rows * width, panel, 1}, 0,
                     scratch.sums + y * width * kBlock, parameters, task.buffers, scratch.epilogue);
  }

  BoundInput x_;
  BoundInput w_;
  bool is_signed_;
  Shape image_;
  Shape sizes_;  // Of the result.
  Shape pads_;
  Tiling tiling_;
  Cut panels_;
  Kernels kernels_;
  Int8Output output_;
};

}  // namespace
}  // namespace int8_winograd

Bound bind_int8_winograd(const PreparedStep& step, const BindContext& context) {
  const Node& node = step.node();
  const Window window = read_window(node.parameters, context.symbols);
  // The costs are those of x86's multiplications of 16 bits. An instruction for dot products is as quick.
  if (kUnsignedShift != 0 || int8_micro_kernel(step.isa).tile.has_dot_instruction ||
      window.kernel != Shape{3, 3} || window.strides != Shape{1, 1} || window.dilations != Shape{1, 1} ||
      node.attributes.integer("group") != 1 || node.input(quantized::kBZeroPoint) != kNoValue)
    return nullptr;
  Shape output = step.base_sizes(node.outputs[0], context);
  const int8_winograd::Tiling tiling(output, step.base_sizes(node.inputs[0], context)[1]);
  const int64_t panels = ceil_div(output[1], kBlock);
  const float direct = form_cost(DotForm::kPairs) * static_cast<float>(output[2] * output[3]) *
                       static_cast<float>(9 * tiling.quads * panels);
  if (tiling.cost(panels) >= direct) return nullptr;
  return std::make_unique<int8_winograd::BoundWinograd>(step, context, window, std::move(output), tiling);
}

}  // namespace npurt::cpu
