#include "backends/cpu/gemm/int8_gemm.h"

#include <algorithm>
#include <array>
#include <cstring>

#include "backends/cpu/carver.h"
#include "base/checked.h"
#include "fusion/layout/weight_layouts.h"

namespace npurt::cpu {
namespace {

static_assert(kMostSteps == kMostSegments * kSegmentSteps);
// With fewer, a sorted copy of the weights or a split of the rows costs more than it saves.
constexpr int64_t kLeastRowsToPrepare = 8;

constexpr int64_t kParameterWords = sizeof(PanelParameters) / sizeof(int32_t);

int32_t wrapped(int64_t number) { return static_cast<int32_t>(number); }

Panels<const int32_t> sums_so_far(const Int8ProductArgs& args) {
  return {args.sums, kBlock, args.row_count * kBlock};
}

ProductSizes sizes_of(const Int8GemmShape& shape, const RegisterTile& tile) {
  return {.items = shape.items,
          .rows = shape.rows,
          .depth = std::ssize(shape.a_steps) / shape.groups * kStepDepth,
          .columns = shape.columns,
          .column_groups = shape.groups,
          .items_share_b = shape.items == 1,
          .packs_rows = OutlierSplit::suits(tile, shape.channels)};
}

// OutlierSplit is quickest where blocks end with all the taps of 16 channels. The rows must not matter, since
// all sizes share one analysis.
int64_t block_steps_of(const ProductDriver& driver, const Int8GemmShape& shape) {
  const int64_t steps = driver.block_depth(shape.rows) / kStepDepth;
  const int64_t unit = shape.taps * kBlock / kStepDepth;
  if (!OutlierSplit::suits(driver.tile(), shape.channels) || unit > kMostSteps) return steps;
  return std::min(round_up(steps, unit), kMostSteps / unit * unit);
}

std::vector<int8_t> panel_of_ones(int64_t steps, int64_t channels, int64_t taps) {
  std::vector<int8_t> panel(steps * kStepBytes);
  for (int64_t i = 0; i < std::ssize(panel); ++i)
    panel[i] = i / kStepBytes / taps * kStepDepth + i % kStepDepth < channels ? 1 : 0;
  return panel;
}

}  // namespace

// The parameters of a region's columns.
struct Int8Gemm::Columns {
  std::array<PanelParameters, kMostInt8Panels> panels;
  int32_t a_zero_point;
  bool has_zero_points;
};

// One panel's block of the depth, with its steps in the analysis' order.
struct Int8Gemm::SortedBlock {
  std::array<int8_t, kMostSteps * kStepBytes> weights;
  std::array<int64_t, kMostSteps> steps;
};

Int8Gemm::Int8Gemm(const PreparedStep& step, const BindContext& context, Int8GemmShape shape, DType a_dtype,
                   bool measures_segments)
    : shape_(std::move(shape)),
      driver_(int8_micro_kernel(step.isa), sizes_of(shape_, int8_micro_kernel(step.isa).tile),
              context.threads),
      kernels_(int8_panel_kernels(step.isa)),
      segments_(measures_segments ? driver_.tile().segments : nullptr),
      a_dtype_(a_dtype),
      b_(step.input(quantized::kB, context)),
      steps_(std::ssize(shape_.a_steps) / shape_.groups),
      panels_(ceil_div(shape_.columns, kBlock)),
      output_(step, context, {shape_.rows, panels_, shape_.blocked_result}, shape_.columns),
      block_steps_(block_steps_of(driver_, shape_)),
      analysis_(step, b_, step.isa, element_count(b_.sizes) / (steps_ * kStepBytes), steps_, block_steps_,
                segments_, OutlierSplit::suits(driver_.tile(), shape_.channels)) {
  if (OutlierSplit::suits(driver_.tile(), shape_.channels) && shape_.rows >= kLeastRowsToPrepare)
    split_.emplace(step.isa, driver_.tile(), shape_.a_steps, steps_, block_steps_);
  if (!output_.has_weight_zero_points()) return;
  ones_ = panel_of_ones(steps_, shape_.channels, shape_.taps);
  ones_analysis_.emplace(step.isa, 1, steps_, block_steps_).analyze(ones_.data());
}

int64_t Int8Gemm::flops() const {
  return checked_mul(checked_mul(2 * shape_.items * shape_.rows, shape_.channels * shape_.taps),
                     shape_.columns);
}

Int8Gemm::Scratch Int8Gemm::carve(std::byte* scratch) const {
  Carver carver(scratch);
  const int64_t rows = driver_.block_rows();
  const int64_t panels = driver_.block_panels();
  const auto tile_bytes = driver_.tile().scratch_bytes;
  return {carver.take<Columns>(1),
          carver.take<SortedBlock>(1),
          carver.take<int16_t>(segments_ == nullptr ? 0 : block_steps_ / kSegmentSteps * 2 * kBlock),
          carver.take<int64_t>(rows),
          carver.take<int32_t>(ones_.empty() ? 0 : rows * kBlock),
          carver.take<int32_t>(panels * rows * kBlock),
          carver.take<std::byte>(tile_bytes == nullptr ? 0 : tile_bytes(rows, block_steps_ * kStepDepth)),
          split_ ? split_->carve(carver, rows) : OutlierSplit::Scratch{},
          carver.take<std::byte>(output_.scratch_bytes(rows, panels)),
          carver.bytes()};
}

int32_t Int8Gemm::zero_point(std::byte* const* buffers) const {
  return output_.a_zero_point(buffers) + (needs_flip(a_dtype_) ? (a_dtype_ == DType::kI8 ? 128 : -128) : 0);
}

void Int8Gemm::run(const Left& left, const RunContext& context) {
  analysis_.refresh(context.buffers);
  driver_.run(context, [&](const Epilogue::Region& region, std::byte* scratch) {
    multiply({left, region, context.buffers, carve(scratch)});
  });
}

void Int8Gemm::read_columns(const Task& task, int64_t first_b_panel) const {
  Columns& columns = *task.scratch.columns;
  columns.a_zero_point = zero_point(task.buffers);
  columns.has_zero_points = false;
  for (int64_t panel = 0; panel < task.region.panels; ++panel) {
    PanelParameters& parameters = columns.panels[panel];
    output_.read(task.buffers, task.region.first_panel + panel, parameters);
    if (columns.a_zero_point != 0)
      kernels_.subtract_outer_product(parameters.starts.data(), 1, &columns.a_zero_point, 0,
                                      analysis_.get().column_sums(first_b_panel + panel).data());
    if (const float factor = task.left.scale; factor != 1) {
      for (float& scale : parameters.scales) scale *= factor;
    }
    columns.has_zero_points |= !ones_.empty() && parameters.zero_points != std::array<int32_t, kBlock>{};
  }
}

// `args` are those of the block of the depth that begins at `step`, but for their form.
void Int8Gemm::multiply_block(Int8ProductArgs& args, const SaturationAnalysis& analysis, int64_t panel,
                              int64_t step, SortedBlock& sorted) const {
  const SaturationAnalysis::Block& block = analysis.block(panel, step / block_steps_);
  if (block.order == nullptr || args.row_count < kLeastRowsToPrepare) {
    args.form = block.slowest;
    for (int64_t i = 1; i < args.panels; ++i)
      args.form = std::max(args.form, analysis.block(panel + i, step / block_steps_).slowest);
    return driver_.tile().int8_product(args);
  }
  multiply_sorted(args, block, sorted);
}

void Int8Gemm::multiply_sorted(Int8ProductArgs args, const SaturationAnalysis::Block& block,
                               SortedBlock& sorted) const {
  for (int64_t i = 0; i < args.step_count; ++i) {
    sorted.steps[i] = args.steps[block.order[i]];
    std::memcpy(&sorted.weights[i * kStepBytes], args.b + block.order[i] * kStepBytes, kStepBytes);
  }
  args.steps = sorted.steps.data();
  args.b = sorted.weights.data();
  for (size_t i = 0; i < block.counts.size(); ++i) {
    if (block.counts[i] == 0) continue;
    args.form = SaturationAnalysis::kSortedForms[i];
    args.step_count = block.counts[i];
    driver_.tile().int8_product(args);
    args.start = sums_so_far(args);
    args.steps += args.step_count;
    args.b += args.step_count * kStepBytes;
    args.ahead += args.step_count * kStepBytes;
  }
}

// As multiply_block(), where the slowest form is kPairs. One that suits kQuads is as quick without them.
void Int8Gemm::multiply_by_segments(const Task& task, Int8ProductArgs args, int64_t panel,
                                    int64_t step) const {
  const int64_t count = args.step_count;
  args.step_count -= count % kSegmentSteps;
  segments_->product(args, {task.left.squares, analysis_.get().segment_limits(panel) + step / kSegmentSteps,
                            task.scratch.segment_starts});
  if (args.step_count == count) return;
  args.start = sums_so_far(args);
  args.steps += args.step_count;
  args.b += args.step_count * kStepBytes;
  args.ahead += args.step_count * kStepBytes;
  args.step_count = count % kSegmentSteps;
  args.form = DotForm::kPairs;
  driver_.tile().int8_product(args);
}

// Splits the block of `args`, which begins at `step` of the depth, if that pays. Where the weights have zero
// points, it also adds the block to the rows' sums.
std::optional<OutlierSplit::Block> Int8Gemm::prepare_rows(const Task& task, const Int8ProductArgs& args,
                                                          int64_t first_b_panel, int64_t step) const {
  const Columns& columns = *task.scratch.columns;
  // A split would count the bytes that fill up a word too.
  const bool split_sums_rows = columns.has_zero_points && shape_.channels % kStepDepth == 0;
  std::optional<OutlierSplit::Block> block;
  if (split_) {
    block = split_->split({.a = args.a,
                           .rows = args.rows,
                           .row_count = args.row_count,
                           .first_step = args.steps - shape_.a_steps.data(),
                           .step_count = args.step_count,
                           .first_panel = first_b_panel,
                           .panels = task.region.panels,
                           .zero_point = columns.a_zero_point,
                           .row_sums = split_sums_rows ? task.scratch.row_sums : nullptr},
                          analysis_.get(), task.scratch.split);
  }
  if (!columns.has_zero_points || (block && split_sums_rows)) return block;
  Int8ProductArgs of_ones = args;
  of_ones.ahead = of_ones.b = &ones_[step * kStepBytes];
  of_ones.panels = 1;
  of_ones.is_half_panel = true;
  of_ones.sums = task.scratch.row_sums;
  of_ones.start = sums_so_far(of_ones);
  multiply_block(of_ones, *ones_analysis_, 0, step, *task.scratch.sorted);
  return block;
}

// `args` are for the region's panels from `panel` on.
void Int8Gemm::multiply_split(const Task& task, const OutlierSplit::Block& block, const Int8ProductArgs& args,
                              int64_t first_b_panel, int64_t panel, int64_t step) const {
  Columns& columns = *task.scratch.columns;
  // Such a form takes the zero point off, which the starts have done already.
  const int32_t factor = -columns.a_zero_point;
  for (int64_t i = 0; is_swapped(block.form) && i < args.panels; ++i) {
    int32_t* sums =
        step == 0 ? columns.panels[panel + i].starts.data() : args.sums + i * args.row_count * kBlock;
    kernels_.subtract_outer_product(
        sums, step == 0 ? 1 : args.row_count, &factor, 0,
        analysis_.get().block(first_b_panel + panel + i, step / block_steps_).column_sums.data());
  }
  split_->multiply(block, args, task.scratch.split);
}

void Int8Gemm::multiply(const Task& task) const {
  const Epilogue::Region& region = task.region;
  const int64_t first_b_panel = shape_.b_items.offset(region.item) + region.first_panel;
  const int64_t panel_bytes = steps_ * kStepBytes;
  const int64_t panel_sums = region.rows * kBlock;
  const int8_t* b = b_.data<int8_t>(task.buffers) + first_b_panel * panel_bytes;
  const int64_t first_step = region.first_panel / (panels_ / shape_.groups) * steps_;
  shape_.a_rows.fill_offsets(region.item * shape_.rows + region.first_row, region.rows, task.scratch.rows);
  read_columns(task, first_b_panel);
  Int8ProductArgs args{.a = task.left.a,
                       .rows = task.scratch.rows,
                       .row_count = region.rows,
                       .b_panel_stride = panel_bytes,
                       .scratch = task.scratch.tile};
  if (task.scratch.columns->has_zero_points) {
    // Only the first lane of each row is read in the end.
    const int32_t start = wrapped(-shape_.channels * shape_.taps * task.scratch.columns->a_zero_point);
    for (int64_t i = 0; i < panel_sums; i += kBlock) task.scratch.row_sums[i] = start;
  }

  for (int64_t step = 0; step < steps_; step += block_steps_) {
    const bool is_last = step + block_steps_ >= steps_;
    const int8_t* afterwards =
        !is_last ? b + (step + block_steps_) * kStepBytes
                 : b + (region.first_panel + region.panels < panels_ ? region.panels * panel_bytes : 0);
    args.steps = &shape_.a_steps[first_step + step];
    args.step_count = std::min(block_steps_, steps_ - step);
    const std::optional<OutlierSplit::Block> split = prepare_rows(task, args, first_b_panel, step);
    for (int64_t panel = 0; panel < region.panels; panel += args.panels) {
      args.panels = driver_.tile().panels_at_once(region.panels - panel);
      args.is_half_panel =
          args.panels == 1 && (region.first_panel + panel) * kBlock + kBlock / 2 >= shape_.columns;
      args.b = b + panel * panel_bytes + step * kStepBytes;
      args.ahead = panel + args.panels < region.panels ? args.b + args.panels * panel_bytes : afterwards;
      // Sums that are finished at once all use the same place.
      args.sums = task.scratch.sums + (block_steps_ < steps_ ? panel * panel_sums : 0);
      args.start = {task.scratch.columns->panels[panel].starts.data(), 0, kParameterWords};
      if (step > 0) args.start = sums_so_far(args);
      if (split) {
        multiply_split(task, *split, args, first_b_panel, panel, step);
      } else if (task.left.squares != nullptr &&
                 analysis_.get().block(first_b_panel + panel, step / block_steps_).slowest ==
                     DotForm::kPairs) {
        multiply_by_segments(task, args, first_b_panel + panel, step);
      } else {
        multiply_block(args, analysis_.get(), first_b_panel + panel, step, *task.scratch.sorted);
      }
      for (int64_t i = 0; is_last && i < args.panels; ++i)
        finish_panel(task, panel + i, args.sums + i * panel_sums);
    }
  }
}

void Int8Gemm::finish_panel(const Task& task, int64_t panel, int32_t* sums) const {
  const PanelParameters& parameters = task.scratch.columns->panels[panel];
  if (task.scratch.columns->has_zero_points)
    kernels_.subtract_outer_product(sums, task.region.rows, task.scratch.row_sums, kBlock,
                                    parameters.zero_points.data());
  const float* row_scales = task.left.row_scales;
  output_.finish(task.region, panel, sums, parameters, task.buffers, task.scratch.epilogue,
                 row_scales == nullptr ? nullptr : row_scales + task.region.first_row);
}

}  // namespace npurt::cpu
