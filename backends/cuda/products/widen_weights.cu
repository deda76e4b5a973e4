// Quantized weights as floats: all of them for a product of many rows, or some columns for a table's lookup.
#include "backends/cuda/gpu/flat_grid.h"
#include "backends/cuda/gpu/index_fault.h"
#include "backends/cuda/gpu/launch.h"
#include "backends/cuda/products/weight_formats.h"

namespace npurt::cuda {
namespace {

template <typename Format>
NPURT_SIMT void widen_run(const typename Format::Raw& raw, const PanelLane& at, int run, Eights& numbers) {
  if constexpr (Format::kHasBytes) {
    const Levels levels = Format::decode(raw, at, run);
    NPURT_UNROLL for (int i = 0; i < 16; ++i) {
      const int column = i / 8;
      const int place = Format::kIsInterleaved ? i % 2 * 4 + i % 8 / 2 : i % 8;
      const float level = static_cast<signed char>(levels.words[place / 4 * 2 + column] >> place % 4 * 8);
      const float scale =
          Format::kHasTwoScales && at.eighth >= 2 ? levels.scales[1][column] : levels.scales[0][column];
      numbers[column][i % 8] =
          (Format::kHasOffsets ? fmaf(level + levels.shifts[column], scale, levels.bases[column])
                               : level * scale) *
          Format::kUnit;
    }
  } else {
    Pair scales;
    raw.scales.decode(at.weights.scales, at, 1, scales);
    Format::decode(raw, at, numbers);
    NPURT_UNROLL for (int i = 0; i < 16; ++i) numbers[i / 8][i % 8] *= scales[i / 8];
  }
}

NPURT_SIMT_CALLED void store_eight(Floats rows, int depth, Long row, int first, simt::Lanes lanes) {
  simt::store_lanes(rows.type, depth % 8 == 0 ? simt::Spread::kAlignedRun : simt::Spread::kStrided,
                    rows.data + (row * depth + first) * simt::bytes_of(rows.type), 1, min(depth - first, 8),
                    lanes);
}

NPURT_SIMT Long picked_column(const ColumnPicks& picks, Long row, int columns) {
  const Long index = picks.has_wide_indices ? reinterpret_cast<const Long*>(picks.indices)[row]
                                            : reinterpret_cast<const int*>(picks.indices)[row];
  if (index >= (picks.wraps_negative_indices ? -columns : 0) && index < columns)
    return index < 0 ? index + columns : index;
  record_first(*picks.fault, {picks.node, index, columns});
  return 0;
}

// An item is a lane's part of a batch. Without picks, a panel has all its lanes, and else a pick has four.
template <typename Format>
__global__ void __launch_bounds__(kFlatThreads)
    widen_kernel(const __grid_constant__ StoredWeights weights, const __grid_constant__ ColumnPicks picks,
                 Floats target, Long items) {
  begin_kernel();
  const bool is_picking = picks.indices != nullptr;
  for_each_item(items, [&](Long item) {
    const auto lane = static_cast<int>(take_digit(item, is_picking ? 4 : kWarp));
    const int first =
        static_cast<int>(take_digit(item, (weights.depth + kBatchDepth - 1) / kBatchDepth)) * kBatchRuns;
    const auto column = static_cast<int>(is_picking ? picked_column(picks, item, weights.columns)
                                                    : item * kPanelColumns + lane / 4 * 2);
    const PanelLane at(weights, column / kPanelColumns, column % kPanelColumns / 2 * 4 + lane % 4);
    typename Format::Raw raws[kBatchRuns] = {};
    Format::load(at, first, (weights.depth + kRunLength - 1) / kRunLength, raws);
    NPURT_UNROLL for (int run = 0; run < kBatchRuns; ++run) {
      Eights numbers;
      widen_run<Format>(raws[run], at, run, numbers);
      NPURT_UNROLL for (int side = 0; side < 2; ++side) {
        if (is_picking ? side != column % 2 : column + side >= weights.columns) continue;
        simt::Lanes lanes;
        NPURT_UNROLL for (int i = 0; i < 8; ++i) lanes.words[i] = simt::as_word(numbers[side][i]);
        store_eight(target, weights.depth, is_picking ? item : column + side, at.depth(first + run), lanes);
      }
    }
  });
}

cudaError_t widen(const StoredWeights& weights, const ColumnPicks& picks, Floats target, Long lanes,
                  cudaStream_t stream) {
  const Long items = lanes * ((weights.depth + kBatchDepth - 1) / kBatchDepth);
  return with_quantized_format(weights, [&](auto format) {
    return launch(widen_kernel<decltype(format)>, {flat_blocks(items), kFlatThreads}, stream, weights, picks,
                  target, items);
  });
}

}  // namespace

cudaError_t widen_weights(const StoredWeights& weights, simt::Type type, char* target, cudaStream_t stream) {
  return widen(weights, {}, {target, type},
               Long{(weights.columns + kPanelColumns - 1) / kPanelColumns} * kWarp, stream);
}

cudaError_t gather_columns(const StoredWeights& weights, const ColumnPicks& picks, char* target,
                           cudaStream_t stream) {
  return widen(weights, picks, {target}, 4 * picks.count, stream);
}

}  // namespace npurt::cuda
