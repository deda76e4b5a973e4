#include "backends/cpu/gemm/gemm.h"

#include <algorithm>
#include <array>

#include "backends/cpu/carver.h"
#include "backends/cpu/movement/tile_copy.h"
#include "base/checked.h"
#include "fusion/layout/weight_layouts.h"
#include "graph/ops/nn/window.h"

namespace npurt::cpu {
namespace {

constexpr int64_t kShallowRows = 102;
constexpr int64_t kTaskFlops = int64_t{1} << 18;

struct Blocking {
  int64_t rows;
  int64_t panels;
  int64_t tile_panels;
};

// Cores with AVX-512 have twice the second-level cache, and need longer blocks to hide the wait for b.
Blocking blocking_for(Isa isa) {
  return has_features(isa, Isa::kAvx512) ? Blocking{204, 16, 4} : Blocking{102, 8, 1};
}

constexpr auto kConsecutive = [] {
  std::array<int64_t, kMaxBlockDepth> offsets{};
  for (int64_t i = 0; i < kMaxBlockDepth; ++i) offsets[i] = i;
  return offsets;
}();

int64_t even_share(int64_t total, int64_t most) { return ceil_div(total, ceil_div(total, most)); }

}  // namespace

const int64_t* consecutive_offsets() { return kConsecutive.data(); }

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

Gemm::Gemm(GemmShape shape, const Epilogue* epilogue, Isa isa, int threads)
    : shape_(std::move(shape)),
      epilogue_(epilogue),
      kernels_(panel_kernels(isa)),
      panels_(ceil_div(shape_.columns, kBlock)) {
  choose_blocks(isa, threads);
}

void Gemm::choose_blocks(Isa isa, int threads) {
  const Blocking blocking = blocking_for(isa);
  const bool is_plain = shape_.b_panel_stride == 0;
  block_depth_ =
      round_up(even_share(shape_.depth, shape_.rows <= kFewRows && !is_plain ? kMaxBlockDepth : kBlockDepth),
               kDepthRun);
  const Shape& depths = shape_.a_depths;
  for (int64_t k = 1; depths_in_runs_ && k < std::ssize(depths); ++k) {
    depths_in_runs_ = k % shape_.depth % kDepthRun == 0 || depths[k] == depths[k - 1] + 1;
  }
  // Shallow blocks are taller, so that starting one stays a small part of its work.
  row_blocks_ =
      ceil_div(shape_.rows, std::max(blocking.rows, kShallowRows * std::min<int64_t>(64 / shape_.depth, 4)));
  column_blocks_ = ceil_div(panels_, blocking.panels);
  // Columns are cut between whole tiles, unless that leaves threads without work.
  const int64_t whole_tile_tasks =
      shape_.items * (shape_.rows / kFewRows) * ceil_div(panels_, blocking.tile_panels);
  cut_panels_ = threads == 1 || whole_tile_tasks >= int64_t{2} * threads ? blocking.tile_panels : 1;
  const int64_t cuts = ceil_div(panels_, cut_panels_);

  // Enough tasks to even out the threads, and a multiple of their number. Cutting columns costs least.
  const int64_t wanted = threads == 1 ? 1 : std::min(int64_t{4} * threads, flops() / kTaskFlops);
  const auto is_uneven = [&] {
    const int64_t tasks = shape_.items * row_blocks_ * column_blocks_;
    return tasks < wanted || (wanted > 1 && tasks % threads != 0 && tasks < int64_t{16} * threads);
  };
  while (is_uneven()) {
    if (column_blocks_ < cuts && (shape_.rows / row_blocks_ < 96 || panels_ / column_blocks_ > 2)) {
      ++column_blocks_;
    } else if (shape_.rows / row_blocks_ > kFewRows) {
      ++row_blocks_;
    } else {
      break;
    }
  }
  block_rows_ = ceil_div(shape_.rows, row_blocks_);
  block_panels_ = std::min(panels_, ceil_div(cuts, column_blocks_) * cut_panels_);
  // Consecutive tasks share the larger operand's block.
  columns_outside_ = shape_.b_items.inner_stride() == 0 && shape_.columns > shape_.items * shape_.rows;
  // Packing tile by tile is repeated for each block of rows, and beyond two a separate pass is quicker.
  packs_ahead_ = is_plain && row_blocks_ > 2;
}

int64_t Gemm::first_panel(int64_t column_block) const {
  return std::min(panels_, ceil_div(panels_, cut_panels_) * column_block / column_blocks_ * cut_panels_);
}

int64_t Gemm::flops() const {
  return checked_mul(checked_mul(2 * shape_.items * shape_.rows, shape_.depth), shape_.columns);
}

int64_t Gemm::workspace_bytes() const {
  return packs_ahead_ ? checked_mul(shape_.items * panels_, shape_.depth * kBlock * int64_t{sizeof(float)})
                      : 0;
}

Gemm::Scratch Gemm::carve(std::byte* scratch) const {
  Carver carver(scratch);
  const bool packs_tiles = shape_.b_panel_stride == 0 && !packs_ahead_;
  return {
      carver.take<int64_t>(block_rows_),
      carver.take<float>(packs_tiles ? block_panels_ * block_depth_ * kBlock : 0),
      carver.take<float>(splits_panels(shape_) ? block_panels_ * block_rows_ * kBlock : 0),
      carver.take<std::byte>(epilogue_ == nullptr ? 0 : epilogue_->scratch_bytes(block_rows_, block_panels_)),
      carver.bytes()};
}

int64_t Gemm::scratch_bytes() const { return carve(nullptr).bytes; }

void Gemm::pack_all(const Operands& operands, const RunContext& context) const {
  context.parallel(shape_.items * panels_, [&](int64_t task, std::byte* /*scratch*/) {
    const int64_t column = task % panels_ * kBlock;
    pack_panels(operands.b + shape_.b_items.offset(task / panels_) + column * shape_.b_column_stride,
                shape_.depth, shape_.b_depth_stride, std::min(kBlock, shape_.columns - column),
                shape_.b_column_stride, operands.workspace + task * shape_.depth * kBlock);
  });
}

void Gemm::run(const Operands& operands, const RunContext& context) const {
  const RunContext team = flops() < 2 * kTaskFlops ? context.serial() : context;
  if (packs_ahead_) pack_all(operands, team);
  const int64_t strips = shape_.items * row_blocks_;
  const auto run_task = [&](int64_t task, std::byte* scratch) {
    const int64_t strip = columns_outside_ ? task % strips : task / column_blocks_;
    const int64_t column_block = columns_outside_ ? task / strips : task % column_blocks_;
    const int64_t row_block = strip % row_blocks_;
    Epilogue::Region region{strip / row_blocks_, shape_.rows * row_block / row_blocks_, 0,
                            first_panel(column_block), 0};
    region.rows = shape_.rows * (row_block + 1) / row_blocks_ - region.first_row;
    region.panels = first_panel(column_block + 1) - region.first_panel;
    run_region(operands, region, context, carve(scratch));
  };
  team.parallel(strips * column_blocks_, run_task);
}

void Gemm::run_strip(const Operands& operands, const Epilogue::Region& strip,
                     const RunContext& context) const {
  const Scratch scratch = carve(context.scratch);
  Epilogue::Region region = strip;
  for (const int64_t end = strip.first_row + strip.rows; region.first_row < end;
       region.first_row += region.rows) {
    region.rows = std::min(block_rows_, end - region.first_row);
    run_region(operands, region, context, scratch);
  }
}

void Gemm::run_region(const Operands& operands, const Epilogue::Region& region, const RunContext& context,
                      const Scratch& scratch) const {
  shape_.a_rows.fill_offsets(region.item * shape_.rows + region.first_row, region.rows, scratch.rows);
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
      multiply(operands, part, group, target, scratch);
      continue;
    }
    const Panels<float> partial{scratch.partial, kBlock, region.rows * kBlock};
    multiply(operands, part, group, {partial}, scratch);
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
                    const PanelOutput& out, const Scratch& scratch) const {
  const float* b = packs_ahead_ ? operands.workspace + region.item * panels_ * shape_.depth * kBlock
                                : operands.b + shape_.b_items.offset(region.item);
  const int64_t panel_stride = packs_ahead_ ? shape_.depth * kBlock : shape_.b_panel_stride;
  const int64_t first_column = region.first_panel * kBlock;
  ProductArgs args{.rows = scratch.rows,
                   .row_count = region.rows,
                   .panels = region.panels,
                   .depths_in_runs = depths_in_runs_,
                   .rows_are_blocked = shape_.a_rows.inner_stride() == kBlock &&
                                       shape_.a_rows.inner_size() % shape_.rows == 0};
  if (operands.bias != nullptr) args.start = {operands.bias + first_column, 0, kBlock};

  for (int64_t k = 0; k < shape_.depth; k += block_depth_) {
    args.depth = std::min(block_depth_, shape_.depth - k);
    const bool is_last = k + args.depth == shape_.depth;
    args.a = shape_.a_depths.empty() ? operands.a + k : operands.a;
    args.depths =
        shape_.a_depths.empty() ? consecutive_offsets() : shape_.a_depths.data() + group * shape_.depth + k;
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
    kernels_.product(args);
    args.start = {out.target.data, out.target.row_stride, out.target.panel_stride};
  }
}

}  // namespace npurt::cpu
