// Binds the kernel for few rows: how it takes the rows apart, and where the parts lie.
#include <algorithm>

#include "backends/cuda/products/product_launches.h"
#include "backends/cuda/status.h"
#include "backends/simt/walk.h"
#include "base/checked.h"
#include "graph/half_precision.h"

namespace npurt::cuda {
namespace {

// Beyond these cuBLASLt is quicker, though it may need the weights widened first.
constexpr int kMostRows = 16;
constexpr int kMostQuantizedLines = 64;
// Each block splits the rows for itself where that takes less than a launch of its own.
constexpr int kMostOwnRows = 2;
constexpr int kMostOwnBytes = 64 << 10;

// Three parts of bfloat16 hold a float32, and four of bytes hold 31 bits beside the largest of each run.
RowParts choose_parts(const BoundRows& rows, DType precision, const StoredWeights& weights) {
  const RowSource& source = rows.source;
  RowParts parts;
  if (weights.has_byte_levels()) {
    parts.parts = source.int8_group != 0 ? 1 : (precision == DType::kF32 ? 4 : 2);
  } else if (weights.format == WeightFormat::kF16 && precision == DType::kF16) {
    parts.kind = RowParts::Kind::kF16;
  } else {
    parts.kind = RowParts::Kind::kBF16;
    parts.parts = precision == DType::kBF16 ? 1 : (precision == DType::kF16 ? 2 : 3);
  }
  const bool has_bytes = parts.kind == RowParts::Kind::kBytes;
  parts.rows_per_pass = std::min(source.rows, RowParts::kMostLines / parts.parts);
  parts.padded_depth = static_cast<int>(round_up(source.depth, 8 * simt::kWarp));
  // The odd part spreads a warp's loads over the banks.
  parts.line_bytes = (parts.padded_depth + kRunLength) * (has_bytes ? 1 : 2);
  const int lines = parts.rows_per_pass * parts.parts;
  parts.scales_start = lines * parts.line_bytes;
  parts.pair_bytes = has_bytes ? (parts.padded_depth / kRunLength + 1) * 16 : 0;
  parts.pass_bytes = parts.scales_start + (lines + 1) / 2 * parts.pair_bytes;
  parts.is_interleaved = weights.format == WeightFormat::kInt4;
  parts.is_short = source.is_aligned && source.depth % 8 == 0 && parts.padded_depth <= kLongestShortRow &&
                   !rows.rotation &&
                   (source.int8_group == 0 || (has_bytes && source.int8_group == kRunLength));
  return parts;
}

Floats floats_at(const std::optional<Place>& place, const RunContext& context) {
  return place ? Floats{as_chars(place->start(context)), simt::type_of(place->dtype)} : Floats{};
}

}  // namespace

BoundRows::BoundRows(StepLaunches& step, Operand operand) {
  const int64_t depth = operand.sizes.back();
  const Shape sizes{element_count(operand.sizes) / depth, depth};
  if (sizes[0] > INT32_MAX / 2)
    fail(ErrorCode::kUnsupported, "{}: {} is too large for the device; use a smaller batch",
         node_label(step.node()), shape_text(operand.sizes));
  const auto strides = [&] { return simt::merge_strides(operand.sizes, operand.place.strides, sizes); };
  if (!strides() || (depth > 1 && strides()->back() != 1))
    operand = step.add_dense_copy(operand, operand.place.dtype);
  matrix = {sizes, operand.place};
  matrix.place.strides = strides().value();
  source = {.type = simt::type_of(matrix.place.dtype),
            .stride = matrix.place.strides[0],
            .rows = static_cast<int>(sizes[0]),
            .depth = static_cast<int>(depth),
            .is_aligned = (matrix.place.offset | matrix.place.strides[0]) % 8 == 0};
}

RowSource BoundRows::at(const RunContext& context) const {
  RowSource found = source;
  found.data = as_chars(matrix.place.start(context));
  found.factors = as_chars(start_of(factors, context));
  found.rotation = as_chars(start_of(rotation, context));
  return found;
}

bool BoundRows::changes_rows() const {
  return source.epsilon >= 0 || source.int8_group != 0 || factors || rotation;
}

ResultRows BoundResult::at(const RunContext& context) const {
  ResultRows found = result;
  found.target = floats_at(split.target.place, context);
  found.addend = floats_at(split.addend, context);
  found.bias = floats_at(split.bias, context);
  found.has_relu = split.relu;
  return found;
}

std::optional<BoundWeights> as_half_weights(const Operand& matrix) {
  const Place& place = matrix.place;
  if (matrix.sizes.size() != 2 || !is_half(place.dtype) || place.strides[0] != 1 ||
      place.strides[1] < matrix.sizes[0] || (matrix.sizes[0] | place.strides[1] | place.offset) % 8 != 0 ||
      std::max(place.strides[1] * 2 * kPanelColumns, matrix.sizes[1]) > INT32_MAX / 2)
    return std::nullopt;
  return BoundWeights{
      .weights = {.format = place.dtype == DType::kF16 ? WeightFormat::kF16 : WeightFormat::kBF16,
                  .panel_bytes = place.strides[1] * 2 * kPanelColumns,
                  .depth = static_cast<int>(matrix.sizes[0]),
                  .columns = static_cast<int>(matrix.sizes[1]),
                  .group = simt::make_divisor(kRunLength)},
      .values = place};
}

bool add_few_rows(StepLaunches& step, const BoundRows& rows, DType precision, const BoundWeights& weights,
                  const ResultRows& gate) {
  const RowSource& source = rows.source;
  const bool has_bytes = weights.weights.has_byte_levels();
  RowParts parts = choose_parts(rows, precision, weights.weights);
  const bool are_few =
      source.rows <= kMostRows || (has_bytes && source.rows <= kMostQuantizedLines / parts.parts);
  if (!are_few || weights.weights.group.value % kRunLength != 0 ||
      (has_bytes && source.int8_group > 0 && source.int8_group < kRunLength) ||
      (gate.gate != Gate::kNone && gate.columns % kPanelColumns != 0))
    return false;

  const DType part_dtype = parts.kind == RowParts::Kind::kF16 ? DType::kF16 : DType::kBF16;
  const bool are_own_parts = !has_bytes && parts.parts == 1 && rows.matrix.place.dtype == part_dtype &&
                             !rows.changes_rows() && source.is_aligned && source.depth % kBatchDepth == 0 &&
                             std::abs(source.stride) < INT32_MAX / 2 / kMostRows;
  std::optional<Place> place;
  if (are_own_parts) {
    parts.line_bytes = static_cast<int>(2 * source.stride);
    place = rows.matrix.place;
  } else if (!parts.is_short || source.rows > kMostOwnRows || parts.pass_bytes > kMostOwnBytes) {
    place = step.reserve(ceil_div(source.rows, parts.rows_per_pass) * parts.pass_bytes);
  }
  return step.add_with_epilogue(BoundResult::kAbilities, [&](const simt::SplitEpilogue& split) {
    step.add([=, result = BoundResult{gate, split}](const RunContext& context, CudaQueue& queue) {
      FewRowsProblem problem{weights.at(context), rows.at(context), parts, result.at(context),
                             queue.multiprocessors()};
      problem.parts.data = as_chars(start_of(place, context));
      if (place && !are_own_parts) check(split_rows(problem, queue.stream()), "launch a product");
      check(multiply_few_rows(problem, queue.stream()), "launch a product");
    });
    return true;
  });
}

}  // namespace npurt::cuda
