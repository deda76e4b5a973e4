#include "backends/cpu/gemm/int8_gemm.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <type_traits>

#include "backends/cpu/movement/tile_copy.h"
#include "base/aligned_buffer.h"
#include "base/checked.h"
#include "fusion/layout/weight_layouts.h"

namespace npurt::cpu {
namespace {

// A panel of b this deep stays in the first-level cache while the rows of a pass by from the second.
constexpr int64_t kBlockSteps = 288;
static_assert(kBlockSteps == kMostSegments * kSegmentSteps);
constexpr int64_t kBlockRows = 144;
constexpr int64_t kBlockPanels = 8;
constexpr int64_t kFewestRows = 24;
// With fewer, a sorted copy of the weights costs more than it saves.
constexpr int64_t kLeastRowsToSort = 8;
// Every tile's height divides it.
constexpr int64_t kRowUnit = 12;
constexpr int64_t kInt8TaskFlops = int64_t{1} << 19;

int32_t wrapped(int64_t number) { return static_cast<int32_t>(number); }

std::vector<int8_t> panel_of_ones(int64_t steps, int64_t channels, int64_t taps) {
  std::vector<int8_t> panel(steps * kStepBytes);
  for (int64_t i = 0; i < std::ssize(panel); ++i)
    panel[i] = i / kStepBytes / taps * kStepDepth + i % kStepDepth < channels ? 1 : 0;
  return panel;
}

}  // namespace

// The parameters of a region's columns, padded to whole panels.
struct Int8Gemm::Columns {
  std::array<int32_t, kBlockPanels * kBlock> starts;
  std::array<int32_t, kBlockPanels * kBlock> zero_points;
  std::array<float, kBlockPanels * kBlock> scales;
  std::array<float, kBlockPanels * kBlock> biases;
  bool has_zero_points;
};

// One panel's block of the depth, with its steps in the analysis' order.
struct Int8Gemm::SortedBlock {
  std::array<int8_t, kBlockSteps * kStepBytes> weights;
  std::array<int64_t, kBlockSteps> steps;
};

Int8Gemm::Parameter::Parameter(const PreparedStep& step, const BindContext& context, int index) {
  if (index < 0 || step.node().input(index) == kNoValue) return;
  input = step.input(index, context);
  dtype = step.plan.graph.dtype(step.node().inputs[index]);
  stride = element_count(step.base_sizes(step.node().inputs[index], context)) == 1 ? 0 : 1;
}

// An input of the other kind than T counts as absent.
template <typename T>
void Int8Gemm::Parameter::read(std::byte* const* buffers, int64_t first, int64_t count, T absent,
                               T* numbers) const {
  const auto copy = [&](const auto* from) {
    for (int64_t i = 0; i < count; ++i) numbers[i] = from[(first + i) * stride];
  };
  if (input.buffer == kNoValue || (dtype == DType::kF32) != std::is_same_v<T, float>) {
    std::fill_n(numbers, count, absent);
  } else if (dtype == DType::kI8) {
    copy(input.data<int8_t>(buffers));
  } else if (dtype == DType::kU8) {
    copy(input.data<uint8_t>(buffers));
  } else {
    copy(input.data<T>(buffers));
  }
}

Int8Gemm::Int8Gemm(const PreparedStep& step, const BindContext& context, Int8GemmShape shape,
                   const Int8GemmInputs& inputs, DType a_dtype, const SegmentKernels* segments)
    : shape_(std::move(shape)),
      kernels_(int8_panel_kernels(step.isa)),
      segments_(segments),
      a_dtype_(a_dtype),
      is_scaled_(step.plan.graph.dtype(step.node().outputs[0]) == DType::kF32),
      b_(step.input(1, context)),
      bias_(step, context, inputs.bias),
      scale_(step, context, inputs.scale),
      zero_point_(step, context, inputs.zero_point),
      weight_zero_point_(step, context, inputs.weight_zero_point),
      steps_(std::ssize(shape_.a_steps) / shape_.groups),
      panels_(ceil_div(shape_.columns, kBlock)),
      epilogue_(*step.schedule, context.symbols, {shape_.rows, panels_, shape_.blocked_result}),
      block_steps_(
          round_up(ceil_div(steps_, ceil_div(steps_, kBlockSteps)), segments == nullptr ? 2 : kSegmentSteps)),
      analysis_(step, b_, step.isa, element_count(b_.sizes) / (steps_ * kStepBytes), steps_, block_steps_,
                segments_) {
  choose_blocks(context.threads);
  if (weight_zero_point_.input.buffer == kNoValue) return;
  ones_ = panel_of_ones(steps_, shape_.channels, shape_.taps);
  ones_analysis_.emplace(step.isa, 1, steps_, block_steps_).analyze(ones_.data());
}

void Int8Gemm::choose_blocks(int threads) {
  const int64_t panels = panels_ / shape_.groups;
  const int64_t units = ceil_div(panels, kernels_.tile_panels);
  row_blocks_ = ceil_div(shape_.rows, kBlockRows);
  column_blocks_ = ceil_div(panels, kBlockPanels);

  // Enough tasks to even out the threads, and a multiple of their number. Cutting columns costs least.
  const int64_t wanted = threads == 1 ? 1 : std::min(int64_t{4} * threads, flops() / kInt8TaskFlops);
  for (;;) {
    const int64_t tasks = shape_.items * row_blocks_ * shape_.groups * column_blocks_;
    if (wanted <= 1 || tasks >= int64_t{16} * threads || (tasks >= wanted && tasks % threads == 0)) break;
    if (column_blocks_ == units && shape_.rows / row_blocks_ <= kFewestRows) break;
    ++(column_blocks_ < units ? column_blocks_ : row_blocks_);
  }
  block_rows_ = std::min(shape_.rows, round_up(ceil_div(shape_.rows, row_blocks_), kRowUnit));
  row_blocks_ = ceil_div(shape_.rows, block_rows_);
  block_panels_ = ceil_div(units, column_blocks_) * kernels_.tile_panels;
}

int64_t Int8Gemm::flops() const {
  return checked_mul(checked_mul(2 * shape_.items * shape_.rows, shape_.channels * shape_.taps),
                     shape_.columns);
}

Int8Gemm::Scratch Int8Gemm::carve(std::byte* scratch) const {
  Scratch parts{};
  const auto take = [&]<typename T>(T*& part, int64_t count) {
    if (scratch != nullptr) part = reinterpret_cast<T*>(scratch + parts.bytes);
    parts.bytes += round_up(count * int64_t{sizeof(T)}, kAlignment);
  };
  take(parts.columns, 1);
  take(parts.sorted, 1);
  take(parts.segment_starts, segments_ == nullptr ? 0 : block_steps_ / kSegmentSteps * 2 * kBlock);
  take(parts.rows, block_rows_);
  take(parts.row_sums, ones_.empty() ? 0 : block_rows_ * kBlock);
  take(parts.sums, block_panels_ * block_rows_ * kBlock);
  take(parts.epilogue, epilogue_.scratch_bytes(block_rows_, block_panels_));
  return parts;
}

int32_t Int8Gemm::zero_point(std::byte* const* buffers) const {
  int32_t zero = 0;
  zero_point_.read(buffers, 0, 1, 0, &zero);
  return zero + (needs_flip(a_dtype_) ? (a_dtype_ == DType::kI8 ? 128 : -128) : 0);
}

void Int8Gemm::run(const Left& left, const RunContext& context) {
  analysis_.refresh(context.buffers);
  const int64_t strips = shape_.items * row_blocks_;
  const int64_t blocks = shape_.groups * column_blocks_;
  const int64_t panels = panels_ / shape_.groups;
  const auto first_panel = [&](int64_t block) {
    return std::min(panels,
                    ceil_div(panels, kernels_.tile_panels) * block / column_blocks_ * kernels_.tile_panels);
  };
  // Consecutive tasks share the larger operand's block.
  const bool columns_outside = shape_.items == 1 && shape_.columns > shape_.rows;
  (flops() < 2 * kInt8TaskFlops ? context.serial() : context)
      .parallel(strips * blocks, [&](int64_t task, std::byte* scratch) {
        const int64_t strip = columns_outside ? task % strips : task / blocks;
        const int64_t block = columns_outside ? task / strips : task % blocks;
        const int64_t row = strip % row_blocks_ * block_rows_;
        const int64_t panel = first_panel(block % column_blocks_);
        const Epilogue::Region region{strip / row_blocks_, row, std::min(block_rows_, shape_.rows - row),
                                      block / column_blocks_ * panels + panel,
                                      first_panel(block % column_blocks_ + 1) - panel};
        multiply({left, region, context.buffers, carve(scratch)});
      });
}

void Int8Gemm::read_columns(const Task& task, int64_t first_b_panel) const {
  Columns& columns = *task.scratch.columns;
  const int64_t first = task.region.first_panel * kBlock;
  const int64_t count = std::min(task.region.panels * kBlock, shape_.columns - first);
  if (count % kBlock != 0) columns = {};
  bias_.read(task.buffers, first, count, 0, columns.starts.data());
  // Adding -0 changes no number, not even the sign of a zero.
  bias_.read(task.buffers, first, count, -0.0F, columns.biases.data());
  scale_.read(task.buffers, first, count, 1.0F, columns.scales.data());
  const int64_t zero = zero_point(task.buffers);
  const int32_t* column_sums = analysis_.get().column_sums(first_b_panel);
  for (int64_t i = 0; i < count; ++i) {
    columns.starts[i] = wrapped(columns.starts[i] - zero * column_sums[i]);
    columns.scales[i] *= task.left.scale;
  }
  columns.has_zero_points = false;
  if (ones_.empty()) return;
  weight_zero_point_.read(task.buffers, first, count, 0, columns.zero_points.data());
  columns.has_zero_points = std::any_of(columns.zero_points.begin(), columns.zero_points.begin() + count,
                                        [](int32_t number) { return number != 0; });
}

// The block of the depth that begins at `step`, which `args` do not count in yet. They start the sums at step
// 0.
void Int8Gemm::multiply_block(Int8ProductArgs args, const SaturationAnalysis& analysis, int64_t panel,
                              int64_t step, SortedBlock& sorted) const {
  const SaturationAnalysis::Block& block = analysis.block(panel, step / block_steps_);
  const Panels<const int32_t> so_far{args.sums, kBlock, args.row_count * kBlock};
  if (step > 0) args.start = so_far;
  args.steps += step;
  args.step_count = std::min(block_steps_, steps_ - step);
  args.b += step * kStepBytes;
  if (block.order == nullptr || args.row_count < kLeastRowsToSort) {
    args.form = block.slowest;
    for (int64_t i = 1; i < args.panels; ++i)
      args.form = std::max(args.form, analysis.block(panel + i, step / block_steps_).slowest);
    return kernels_.product(args);
  }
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
    kernels_.product(args);
    args.start = so_far;
    args.steps += args.step_count;
    args.b += args.step_count * kStepBytes;
    args.ahead += args.step_count * kStepBytes;
  }
}

// Likewise, for a block whose slowest form is kPairs. One that suits kQuads is as quick without them.
void Int8Gemm::multiply_by_segments(const Task& task, Int8ProductArgs args, int64_t panel,
                                    int64_t step) const {
  const Panels<const int32_t> so_far{args.sums, kBlock, args.row_count * kBlock};
  const int64_t count = std::min(block_steps_, steps_ - step);
  if (step > 0) args.start = so_far;
  args.steps += step;
  args.step_count = count - count % kSegmentSteps;
  args.b += step * kStepBytes;
  segments_->product(args, {task.left.squares, analysis_.get().segment_limits(panel) + step / kSegmentSteps,
                            task.scratch.segment_starts});
  if (args.step_count == count) return;
  args.start = so_far;
  args.steps += args.step_count;
  args.b += args.step_count * kStepBytes;
  args.ahead += args.step_count * kStepBytes;
  args.step_count = count % kSegmentSteps;
  args.form = DotForm::kPairs;
  kernels_.product(args);
}

void Int8Gemm::sum_rows(const Task& task, Int8ProductArgs args) const {
  std::array<int32_t, kBlock> start{};
  start.fill(wrapped(-shape_.channels * shape_.taps * zero_point(task.buffers)));
  args.ahead = args.b = ones_.data();
  args.panels = 1;
  args.start = {start.data()};
  args.sums = task.scratch.row_sums;
  for (int64_t step = 0; step < steps_; step += block_steps_)
    multiply_block(args, *ones_analysis_, 0, step, *task.scratch.sorted);
}

void Int8Gemm::multiply(const Task& task) const {
  const Epilogue::Region& region = task.region;
  const int64_t first_b_panel = shape_.b_items.offset(region.item) + region.first_panel;
  const int64_t panel_bytes = steps_ * kStepBytes;
  const int64_t panel_sums = region.rows * kBlock;
  const int8_t* b = b_.data<int8_t>(task.buffers) + first_b_panel * panel_bytes;
  const int64_t* steps = &shape_.a_steps[region.first_panel / (panels_ / shape_.groups) * steps_];
  shape_.a_rows.fill_offsets(region.item * shape_.rows + region.first_row, region.rows, task.scratch.rows);
  read_columns(task, first_b_panel);
  Int8ProductArgs args{.a = task.left.a,
                       .rows = task.scratch.rows,
                       .row_count = region.rows,
                       .steps = steps,
                       .b_panel_stride = panel_bytes};
  if (task.scratch.columns->has_zero_points) sum_rows(task, args);

  for (int64_t step = 0; step < steps_; step += block_steps_) {
    const bool is_last = step + block_steps_ >= steps_;
    const int8_t* afterwards =
        !is_last ? b + (step + block_steps_) * kStepBytes
                 : b + (region.first_panel + region.panels < panels_ ? region.panels * panel_bytes : 0);
    for (int64_t panel = 0; panel < region.panels; panel += args.panels) {
      args.panels = panel + kernels_.tile_panels <= region.panels ? kernels_.tile_panels : 1;
      args.b = b + panel * panel_bytes;
      args.ahead = panel + args.panels < region.panels
                       ? args.b + args.panels * panel_bytes + step * kStepBytes
                       : afterwards;
      // Sums that are finished at once all use the same place.
      args.sums = task.scratch.sums + (block_steps_ < steps_ ? panel * panel_sums : 0);
      args.start = {&task.scratch.columns->starts[panel * kBlock], 0, kBlock};
      if (task.left.squares != nullptr &&
          analysis_.get().block(first_b_panel + panel, step / block_steps_).slowest == DotForm::kPairs) {
        multiply_by_segments(task, args, first_b_panel + panel, step);
      } else {
        multiply_block(args, analysis_.get(), first_b_panel + panel, step, *task.scratch.sorted);
      }
      for (int64_t i = 0; is_last && i < args.panels; ++i)
        finish_panel(task, panel + i, args.sums + i * panel_sums);
    }
  }
  if (!shape_.blocked_result) epilogue_.finish(region, task.buffers, task.scratch.epilogue);
}

// A blocked result leaves panel by panel, and a plain one waits for longer rows.
void Int8Gemm::finish_panel(const Task& task, int64_t panel, int32_t* sums) const {
  const Columns& columns = *task.scratch.columns;
  Epilogue::Region region = task.region;
  if (columns.has_zero_points)
    kernels_.subtract_outer_product(sums, region.rows, task.scratch.row_sums,
                                    &columns.zero_points[panel * kBlock]);
  if (shape_.blocked_result) {
    region.first_panel += panel;
    region.panels = 1;
  }
  const PanelOutput out =
      epilogue_.output(region, task.buffers, task.scratch.epilogue).at(0, shape_.blocked_result ? 0 : panel);
  if (is_scaled_) {
    const float* row_scales = task.left.row_scales;
    kernels_.scale({sums, region.rows, &columns.scales[panel * kBlock],
                    row_scales == nullptr ? nullptr : row_scales + region.first_row,
                    &columns.biases[panel * kBlock], out});
  } else {
    copy_tile(sizeof(int32_t), region.rows, kBlock, {reinterpret_cast<const std::byte*>(sums), kBlock, 1},
              {reinterpret_cast<std::byte*>(out.target.data), out.target.row_stride, 1});
  }
  if (shape_.blocked_result) epilogue_.finish(region, task.buffers, task.scratch.epilogue);
}

}  // namespace npurt::cpu
