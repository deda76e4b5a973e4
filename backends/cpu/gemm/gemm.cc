#include "backends/cpu/gemm/gemm.h"

#include <algorithm>
#include <array>
#include <numeric>

#include "backends/cpu/carver.h"
#include "backends/cpu/gemm/half_weights.h"
#include "backends/cpu/movement/tile_copy.h"
#include "backends/cpu/work_sharing.h"
#include "base/checked.h"
#include "fusion/layout/weight_layouts.h"
#include "graph/ops/nn/window.h"

namespace npurt::cpu {
namespace {

ProductSizes sizes_of(const GemmShape& shape) {
  return {.items = shape.items,
          .rows = shape.rows,
          .depth = shape.depth,
          .columns = shape.columns,
          .items_share_b = shape.b_items.inner_stride() == 0,
          .is_ragged = shape.is_ragged};
}

}  // namespace

const int64_t* consecutive_offsets() {
  // Filled on first use, so that the library's file does not hold it.
  static std::array<int64_t, kMaxBlockDepth> offsets;
  static const int64_t* const kFilled = (std::iota(offsets.begin(), offsets.end(), 0), offsets.data());
  return kFilled;
}

GemmShape pointwise_shape(const Shape& input, int64_t item_stride, int64_t lanes, int64_t columns) {
  GemmShape shape{
      .items = input[0], .rows = element_count(spatial_sizes(input)), .depth = input[1], .columns = columns};
  const int64_t blocks = ceil_div(input[1], lanes);
  shape.a_rows.push(shape.items, item_stride);
  shape.a_rows.push(shape.rows, lanes);
  Walk depths;
  depths.push(blocks, shape.rows * lanes);
  depths.push(lanes, 1);
  shape.a_depths = depths.offsets(shape.depth);
  shape.b_panel_stride = shape.depth * kBlock;
  return shape;
}

bool Gemm::splits_panels(const GemmShape& shape) {
  return shape.groups > 1 && shape.columns / shape.groups % kBlock != 0;
}

Gemm::Gemm(GemmShape shape, const Epilogue* epilogue, Isa isa, int threads,
           std::shared_ptr<const HalfWeights> half)
    : shape_(std::move(shape)),
      epilogue_(epilogue),
      half_(std::move(half)),
      driver_(half_ ? half_->kernel() : float_micro_kernel(isa), sizes_of(shape_), threads),
      micro_kernel_(half_ ? half_->kernel().name : float_micro_kernel(isa).name),
      panels_(ceil_div(shape_.columns, kBlock)) {
  const bool is_plain = shape_.b_panel_stride == 0;
  // What is packed here must stay in the cache, however few rows meet it.
  block_depth_ = driver_.block_depth(is_plain ? std::max(shape_.rows, kFewRows + 1) : shape_.rows);
  // Packing tile by tile is repeated for each block of rows, and beyond two a separate pass is quicker.
  packs_ahead_ = is_plain && driver_.row_blocks() > 2;
  if (shape_.computes_a) {
    block_depth_ = round_up(block_depth_, kBlock);
    (shape_.a_rows = {}).push(shape_.rows, kBlock);
    Walk blocks;
    blocks.push(block_depth_ / kBlock, driver_.block_rows() * kBlock);
    blocks.push(kBlock, 1);
    shape_.a_depths = blocks.offsets(block_depth_);
  } else if (half_) {
    const Shape by_source = shape_.a_depths;
    for (int64_t k = 0; k < std::ssize(by_source); ++k)
      shape_.a_depths[k] = by_source[half_->source_depth(k)];
  }
  const Shape& depths = shape_.a_depths;
  for (int64_t k = 1; depths_in_runs_ && k < std::ssize(depths); ++k) {
    depths_in_runs_ = k % shape_.depth % kDepthRun == 0 || depths[k] == depths[k - 1] + 1;
  }
}

int64_t Gemm::workspace_bytes() const {
  return packs_ahead_ ? checked_mul(shape_.items * panels_, shape_.depth * kBlock * int64_t{sizeof(float)})
                      : 0;
}

Gemm::Scratch Gemm::carve(std::byte* scratch) const {
  Carver carver(scratch);
  const int64_t rows = driver_.block_rows();
  const int64_t panels = driver_.block_panels();
  const bool packs_tiles = shape_.b_panel_stride == 0 && !packs_ahead_;
  return {carver.take<int64_t>(rows),
          carver.take<float>(shape_.computes_a ? rows * block_depth_ : 0),
          carver.take<float>(packs_tiles ? panels * block_depth_ * kBlock : 0),
          carver.take<float>(splits_panels(shape_) ? panels * rows * kBlock : 0),
          carver.take<std::byte>(half_ ? driver_.tile().scratch_bytes(rows, block_depth_) : 0),
          carver.take<std::byte>(epilogue_ == nullptr ? 0 : epilogue_->scratch_bytes(rows, panels)),
          carver.bytes()};
}

int64_t Gemm::scratch_bytes() const { return carve(nullptr).bytes; }

void Gemm::pack_all(const Operands& operands, const RunContext& context) const {
  const int64_t panels = shape_.items * panels_;
  share(context, panels, Workload::mapped(panels * shape_.depth * kBlock),
        [&](int64_t task, std::byte* /*scratch*/) {
          const int64_t column = task % panels_ * kBlock;
          pack_panels(operands.b + shape_.b_items.offset(task / panels_) + column * shape_.b_column_stride,
                      shape_.depth, shape_.b_depth_stride, std::min(kBlock, shape_.columns - column),
                      shape_.b_column_stride, operands.workspace + task * shape_.depth * kBlock);
        });
}

void Gemm::run(const Operands& operands, const RunContext& context) const {
  if (packs_ahead_) pack_all(operands, context);
  driver_.run(context, [&](const Epilogue::Region& region, std::byte* scratch) {
    run_region(operands, region, context, carve(scratch));
  });
}

void Gemm::run_strip(const Operands& operands, const Epilogue::Region& strip,
                     const RunContext& context) const {
  const Scratch scratch = carve(context.scratch);
  const Cut rows = Cut::at_most(strip.rows, driver_.block_rows());
  const Cut panels = Cut::at_most(strip.panels, driver_.block_panels());
  for (int64_t i = 0; i < rows.blocks; ++i) {
    for (int64_t j = 0; j < panels.blocks; ++j) {
      run_region(operands,
                 {strip.item, strip.first_row + rows.first(i), rows.size(i),
                  strip.first_panel + panels.first(j), panels.size(j)},
                 context, scratch);
    }
  }
}

void Gemm::run_ragged_region(const Operands& operands, const Epilogue::Region& region,
                             const Panels<float>& out, std::byte* scratch) const {
  const Scratch parts = carve(scratch);
  shape_.a_rows.fill_offsets(region.first_row, region.rows, parts.rows);
  multiply(operands, region, 0, driver_.block_depth(region.rows), {out}, parts);
}

void Gemm::run_region(const Operands& operands, const Epilogue::Region& region, const RunContext& context,
                      const Scratch& scratch) const {
  shape_.a_rows.fill_offsets(shape_.computes_a ? 0 : region.item * shape_.rows + region.first_row,
                             region.rows, scratch.rows);
  const PanelOutput out = epilogue_ != nullptr
                              ? epilogue_->output(region, context.buffers, scratch.epilogue)
                              : PanelOutput{{operands.raw_output, kBlock, shape_.rows * kBlock}}.at(
                                    region.first_row, region.item * panels_ + region.first_panel);

  const int64_t group_width = shape_.columns / shape_.groups;
  const int64_t first = region.first_panel * kBlock;
  const int64_t end = std::min(shape_.columns, first + region.panels * kBlock);
  for (int64_t group = first / group_width; group * group_width < end; ++group) {
    const int64_t from = std::max(first, group * group_width);
    const int64_t to = std::min(end, (group + 1) * group_width);
    Epilogue::Region part = region;
    part.first_panel = from / kBlock;
    part.panels = ceil_div(to, kBlock) - part.first_panel;
    const PanelOutput target = out.at(0, part.first_panel - region.first_panel);
    if (from % kBlock == 0) {
      // The lanes beyond `to` are the next groups', which overwrite them.
      multiply(operands, part, group, block_depth_, target, scratch);
      continue;
    }
    const Panels<float> partial{scratch.partial, kBlock, region.rows * kBlock};
    multiply(operands, part, group, block_depth_, {partial}, scratch);
    for (int64_t panel = 0; panel < part.panels; ++panel) {
      const int64_t lane = panel == 0 ? from % kBlock : 0;
      copy_tile(sizeof(float), region.rows, kBlock - lane,
                {reinterpret_cast<const std::byte*>(partial.at(0, panel).data + lane), kBlock, 1},
                {reinterpret_cast<std::byte*>(target.target.at(0, panel).data + lane),
                 target.target.row_stride, 1});
    }
  }
  if (epilogue_ != nullptr) epilogue_->finish(region, context.buffers, scratch.epilogue);
}

void Gemm::multiply(const Operands& operands, const Epilogue::Region& region, int64_t group,
                    int64_t block_depth, const PanelOutput& out, const Scratch& scratch) const {
  const float* b = packs_ahead_ ? operands.workspace + region.item * panels_ * shape_.depth * kBlock
                                : operands.b + shape_.b_items.offset(region.item);
  const int64_t panel_stride = packs_ahead_ ? shape_.depth * kBlock : shape_.b_panel_stride;
  const int64_t first_column = region.first_panel * kBlock;
  ProductArgs args{.rows = scratch.rows,
                   .row_count = region.rows,
                   .panels = region.panels,
                   .depths_in_runs = depths_in_runs_,
                   .rows_are_blocked = shape_.a_rows.inner_stride() == kBlock &&
                                       shape_.a_rows.inner_size() % shape_.rows == 0,
                   .ends_in_half_panel = (group + 1) * (shape_.columns / shape_.groups) + kBlock / 2 <=
                                         first_column + region.panels * kBlock};
  if (operands.bias != nullptr) args.start = {operands.bias + first_column, 0, kBlock};

  for (int64_t k = 0; k < shape_.depth; k += block_depth) {
    args.depth = std::min(block_depth, shape_.depth - k);
    const bool is_last = k + args.depth == shape_.depth;
    if (shape_.computes_a) {
      (*operands.compute_a)(region, k, args.depth, {scratch.computed, kBlock, driver_.block_rows() * kBlock});
      args.a = scratch.computed;
      args.depths = shape_.a_depths.data();
    } else if (shape_.a_depths.empty()) {
      args.a = operands.a + k;
      args.depths = consecutive_offsets();
    } else {
      args.a = operands.a;
      args.depths = shape_.a_depths.data() + group * shape_.depth + k;
    }
    if (panel_stride != 0) {
      args.b = b + region.first_panel * panel_stride + k * kBlock;
      args.b_panel_stride = panel_stride;
      const bool more_panels = region.first_panel + region.panels < panels_;
      args.ahead_floats = is_last && !more_panels ? 0 : args.depth * kBlock;
      args.ahead = !is_last
                       ? args.b + args.depth * kBlock
                       : (more_panels ? b + (region.first_panel + region.panels) * panel_stride : nullptr);
    } else {
      pack_panels(b + k * shape_.b_depth_stride + first_column * shape_.b_column_stride, args.depth,
                  shape_.b_depth_stride, std::min(region.panels * kBlock, shape_.columns - first_column),
                  shape_.b_column_stride, scratch.packed);
      args.b = scratch.packed;
      args.b_panel_stride = args.depth * kBlock;
    }
    args.out =
        is_last ? out
                : PanelOutput{.target = out.target, .cold = {k == 0 ? out.cold[0] : Panels<const float>{}}};
    if (half_) {
      driver_.tile().half_product(args, half_->from(region.first_panel, k), scratch.tile);
    } else {
      driver_.tile().float_product(args);
    }
    args.start = {out.target.data, out.target.row_stride, out.target.panel_stride};
  }
}

}  // namespace npurt::cpu
