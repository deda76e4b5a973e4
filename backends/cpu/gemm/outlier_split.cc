#include "backends/cpu/gemm/outlier_split.h"

#include <algorithm>
#include <numeric>

#include "base/checked.h"

namespace npurt::cpu {
namespace {

// Costs, in the unit of form_cost(). Packing is for each word, and finding for each word with outliers.
constexpr float kPackingCost = 0.4F;
constexpr float kFindingCost = 12;
// For each panel. A swapped word that is taken out whole often needs several parts.
constexpr float outlier_cost(DotForm form) { return form == DotForm::kSwappedQuads ? 9 : 5; }
// No more than one word in so many has outliers.
constexpr int64_t kWordsPerOutlier = 8;

// Activations lie around their zero point. Above these, too many sums of four are large; and sums of two are
// smaller once the zero point is taken off.
constexpr int32_t kHighestZeroForQuads = 24;
constexpr int32_t kHighestZeroForPairs = 63;
constexpr int32_t kHighestZero = 192;

}  // namespace

// With fewer channels, words would be gathered one by one.
bool OutlierSplit::suits(const RegisterTile& tile, int64_t channels) {
  return kUnsignedShift == 0 && !tile.has_dot_instruction && channels >= 16;
}

OutlierSplit::OutlierSplit(Isa isa, const RegisterTile& tile, Shape steps, int64_t group_steps,
                           int64_t block_steps)
    : kernels_(outlier_kernels(isa)),
      tile_(tile),
      group_steps_(group_steps),
      block_steps_(block_steps),
      steps_(std::move(steps)) {
  if (std::ranges::is_sorted(steps_)) return;
  order_.resize(steps_.size());
  for (int64_t first = 0, count = 0; first < std::ssize(steps_); first += count) {
    count = std::min(block_steps, group_steps - first % group_steps);
    const std::span order = std::span(order_).subspan(first, count);
    std::iota(order.begin(), order.end(), 0);
    std::ranges::sort(order, {}, [&](uint16_t step) { return steps_[first + step]; });
    std::ranges::sort(std::span(steps_).subspan(first, count));
  }
}

OutlierSplit::Scratch OutlierSplit::carve(Carver& carver, int64_t rows) const {
  const int64_t words = packed_row(round_up(rows, 4), block_steps_);
  return {.packed = carver.take<uint8_t>(words * kStepDepth),
          .flags = carver.take<uint64_t>(ceil_div(rows, 4) * ceil_div(block_steps_, 16)),
          .row_starts = carver.take<int32_t>(round_up(rows, 4) * 4),
          .outliers = carver.take<Outlier>(kMostParts * (words / kWordsPerOutlier) + 1),
          .weights = carver.take<int8_t>(tile_.panels * block_steps_ * kStepBytes)};
}

std::optional<OutlierSplit::Block> OutlierSplit::split(const Request& request,
                                                       const SaturationAnalysis& analysis,
                                                       const Scratch& scratch) const {
  const auto panels = static_cast<float>(request.panels);
  const int64_t step = request.first_step % group_steps_;
  const int64_t last_panel = request.first_panel + request.panels - 1;
  float rival_cost = 0;
  for (int64_t panel = request.first_panel; panel <= last_panel; ++panel)
    rival_cost += analysis.block(panel, step / block_steps_).cost() / panels;
  const uint16_t* order = order_.empty() ? nullptr : &order_[request.first_step];
  const int64_t words = request.row_count * request.step_count;
  const auto cost = [&](DotForm form) { return form_cost(form) + kPackingCost / panels; };
  const auto attempt = [&](DotForm form, float rival) -> std::optional<Block> {
    const float share = (rival - cost(form)) / (outlier_cost(form) + kFindingCost / panels);
    if (share <= 0) return std::nullopt;
    const int32_t center = is_swapped(form) ? request.zero_point : 0;
    const int64_t count = kernels_.split(
        {.a = request.a,
         .rows = request.rows,
         .row_count = request.row_count,
         .steps = &steps_[request.first_step],
         .step_count = request.step_count,
         .largest = {analysis.largest(request.first_panel, step), analysis.largest(last_panel, step)},
         .order = order,
         .form = form,
         .center = center,
         .most_words =
             std::min(static_cast<int64_t>(share * static_cast<float>(words)), words / kWordsPerOutlier),
         .packed = scratch.packed,
         .flags = scratch.flags,
         .row_starts = is_swapped(form) || request.row_sums != nullptr ? scratch.row_starts : nullptr,
         .outliers = scratch.outliers});
    if (count < 0) return std::nullopt;
    for (int64_t row = 0; request.row_sums != nullptr && row < request.row_count; ++row) {
      int32_t& sum = request.row_sums[row * 16];
      sum = static_cast<int32_t>(sum + center * request.step_count * kStepDepth -
                                 scratch.row_starts[row] / 128);
    }
    return Block{form, order, std::span(scratch.outliers, count)};
  };

  if (request.zero_point > kHighestZero) return std::nullopt;
  const bool swaps = request.zero_point > kHighestZeroForPairs;
  const DotForm pairs = swaps ? DotForm::kSwappedPairs : DotForm::kPairs;
  std::optional<Block> block;
  // To give up on sums of four costs another packing.
  if (swaps || request.zero_point <= kHighestZeroForQuads)
    block = attempt(swaps ? DotForm::kSwappedQuads : DotForm::kQuads,
                    std::min(rival_cost, cost(pairs) + kPackingCost / panels));
  return block ? block : attempt(pairs, rival_cost);
}

void OutlierSplit::multiply(const Block& block, Int8ProductArgs args, const Scratch& scratch) const {
  if (is_swapped(block.form) || block.order != nullptr) {
    for (int64_t panel = 0; panel < args.panels; ++panel)
      kernels_.arrange(args.b + panel * args.b_panel_stride, block.order, args.step_count,
                       is_swapped(block.form), scratch.weights + panel * args.step_count * kStepBytes);
    args.b = scratch.weights;
    args.b_panel_stride = args.step_count * kStepBytes;
  }
  args.a = scratch.packed;
  args.is_packed = true;
  args.form = block.form;
  args.row_starts = scratch.row_starts;
  tile_.int8_product(args);
  for (int64_t panel = 0; panel < args.panels; ++panel)
    kernels_.add(block.outliers, args.b + panel * args.b_panel_stride, block.form,
                 args.sums + panel * args.row_count * 16);
}

}  // namespace npurt::cpu
