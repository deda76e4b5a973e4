// A product of a few rows by weights, which takes as long as reading the weights does.
//
// A block takes a few panels, and with a gate as many of the other half. The warps of a panel divide its
// depth, and multiply on tensor cores with the weights as the left operand. Few warps run at a time, so every
// instruction outside the main loop shows in the time.
#include <type_traits>

#include "backends/cuda/gpu/launch.h"
#include "backends/cuda/products/result_rows.h"
#include "backends/cuda/products/row_parts.h"
#include "backends/cuda/products/weight_formats.h"

namespace npurt::cuda {
namespace {

using Sums = float[4];

// A multiprocessor has the registers for 16 warps, in one block or in two.
constexpr int kMostWarpsShift = 4;

// Dense halves in the type of the rows' parts, and float16 as two parts of bfloat16.
template <Type kParts>
struct SameHalves : HalfRows {
  static constexpr Type kType = kParts;
};
struct SplitHalves : HalfRows {};

// A lane's place in a tile of eight lines.
struct TileLane {
  const char* line;
  const float4* scales;
};

template <typename Format>
NPURT_SIMT void add_levels(const Levels& levels, const TileLane& rows, int run, int eighth, Sums& sums) {
  const uint2 bytes = *reinterpret_cast<const uint2*>(rows.line + run * kRunLength);
  const float4 numbers = rows.scales[run];
  NPURT_UNROLL for (int half = 0; half < (Format::kHasTwoScales ? 2 : 1); ++half) {
    Word right[2] = {bytes.x, bytes.y};
    if (Format::kHasTwoScales && eighth / 2 != half) right[0] = right[1] = 0;
    int products[4] = {};
    multiply_bytes(products, levels.words, right);
    NPURT_UNROLL for (int i = 0; i < 4; ++i) sums[i] =
        fmaf(static_cast<float>(products[i]) * levels.scales[half][i / 2], i % 2 == 0 ? numbers.x : numbers.y,
             sums[i]);
  }
  if constexpr (Format::kHasOffsets) {
    NPURT_UNROLL for (int i = 0; i < 4; ++i) {
      const float offset = fmaf(levels.shifts[i / 2], levels.scales[0][i / 2], levels.bases[i / 2]);
      sums[i] = fmaf(offset, i % 2 == 0 ? numbers.z : numbers.w, sums[i]);
    }
  }
}

template <Type kType>
NPURT_SIMT void add_halves(const HalfRows::Raw& weights, const TileLane& rows, int run, Sums& sums) {
  const uint4 right = *reinterpret_cast<const uint4*>(rows.line + 2 * run * kRunLength);
  const auto& [a, b] = weights.columns;
  const Word words[4] = {right.x, right.y, right.z, right.w};
  multiply<kType>(sums, {a.x, b.x, a.y, b.y}, words);
  multiply<kType>(sums, {a.z, b.z, a.w, b.w}, words + 2);
}

// Rounds them to bfloat16, and leaves what that loses.
NPURT_SIMT HalfRows::Raw take_bfloat16(Eights& numbers) {
  HalfRows::Raw taken;
  NPURT_UNROLL for (int column = 0; column < 2; ++column) {
    const auto pair = [&](int i) {
      return take_half_pair(Type::kBF16, numbers[column][i], numbers[column][i + 1]);
    };
    taken.columns[column] = {pair(0), pair(2), pair(4), pair(6)};
  }
  return taken;
}

// `run` counts from the start of the batch, where `rows` are.
template <typename Format, int kTiles>
NPURT_SIMT void add_run(const typename Format::Raw& raw, const PanelLane& at, const TileLane (&rows)[kTiles],
                        int run, Sums (&sums)[kTiles]) {
  if constexpr (Format::kHasBytes) {
    const Levels levels = Format::decode(raw, at, run);
    NPURT_UNROLL for (int tile = 0; tile < kTiles; ++tile)
        add_levels<Format>(levels, rows[tile], run, at.eighth, sums[tile]);
  } else if constexpr (std::is_same_v<Format, Float8Format>) {
    Eights numbers;
    Pair scales;
    Format::decode(raw, at, numbers);
    raw.scales.decode(at.weights.scales, at, 1, scales);
    const HalfRows::Raw exact = take_bfloat16(numbers);
    NPURT_UNROLL for (int tile = 0; tile < kTiles; ++tile) {
      Sums products = {};
      add_halves<Type::kBF16>(exact, rows[tile], run, products);
      NPURT_UNROLL for (int i = 0; i < 4; ++i) sums[tile][i] =
          fmaf(products[i], scales[i / 2], sums[tile][i]);
    }
  } else if constexpr (std::is_same_v<Format, SplitHalves>) {
    Eights numbers;
    NPURT_UNROLL for (int i = 0; i < 16; ++i) {
      const uint4& column = raw.columns[i / 8];
      const Word words[4] = {column.x, column.y, column.z, column.w};
      numbers[i / 8][i % 8] = simt::from_f16(words[i % 8 / 2] >> i % 2 * 16);
    }
    NPURT_UNROLL for (int part = 0; part < 2; ++part) {
      const HalfRows::Raw taken = take_bfloat16(numbers);
      NPURT_UNROLL for (int tile = 0; tile < kTiles; ++tile)
          add_halves<Type::kBF16>(taken, rows[tile], run, sums[tile]);
    }
  } else {
    NPURT_UNROLL for (int tile = 0; tile < kTiles; ++tile)
        add_halves<Format::kType>(raw, rows[tile], run, sums[tile]);
  }
}

// The runs [first, end) of a panel. While a batch is multiplied, the loads of the next ones are in flight.
// Where the panel ends within a batch, the rows' zeros meet earlier weights.
template <typename Format, int kTiles>
NPURT_SIMT void add_runs(const PanelLane& at, int first, int end, TileLane (&rows)[kTiles],
                         Sums (&sums)[kTiles]) {
  constexpr int kStages = Format::kBatchesInFlight;
  typename Format::Raw raws[kStages][kBatchRuns] = {};
  NPURT_UNROLL for (int stage = 0; stage < kStages; ++stage)
      Format::load(at, first + stage * kBatchRuns, end, raws[stage]);
  _Pragma("unroll 1") for (;;) {
    NPURT_UNROLL for (int stage = 0; stage < kStages; ++stage, first += kBatchRuns) {
      if (first >= end) return;
      // Tensor cores round towards zero, which a long sum would show.
      Sums more[kTiles] = {};
      NPURT_UNROLL for (int run = 0; run < kBatchRuns; ++run)
          add_run<Format>(raws[stage][run], at, rows, run, Format::kHasBytes ? sums : more);
      NPURT_UNROLL for (int i = 0; i < (Format::kHasBytes ? 0 : 4 * kTiles); ++i) sums[i / 4][i % 4] +=
          more[i / 4][i % 4];
      Format::load(at, first + kStages * kBatchRuns, end, raws[stage]);
      NPURT_UNROLL for (TileLane& tile : rows) {
        tile.line += kBatchDepth * (Format::kHasBytes ? 1 : 2);
        tile.scales += kBatchRuns;
      }
    }
  }
}

// Panels of the result, and the warps that share one panel of weights, are powers of two.
struct Walk {
  int result_panels;
  int panels_shift;  // Of the result, in a block.
  int warps_shift;
  int runs;                             // Of each warp: whole batches.
  int prefetch_stride, prefetch_bytes;  // Likewise.
  int sums_start;                       // In shared memory.
};

// From the warps' sums [warp][line][column].
NPURT_SIMT void store_results(const FewRowsProblem& problem, const Walk& walk, const float* of_warps,
                              int first_row, int rows, int lines) {
  const int parts = problem.parts.parts;
  const int warps = 1 << walk.warps_shift;
  const auto total = [&](const float* first) {
    float sum = 0;
    for (int part = parts - 1; part >= 0; --part) {
      float own = 0;
      _Pragma("unroll 4") for (int warp = 0; warp < warps; ++warp) own +=
          first[(warp * lines + part) * kPanelColumns];
      // An infinite weight makes NaN of the lesser parts that are 0.
      sum = isinf(own) ? own : own + sum;
    }
    return sum;
  };
  const int columns = kPanelColumns << walk.panels_shift;
  const int own = threadIdx.x & (columns - 1);
  const int column = blockIdx.x * columns + own;
  int row = threadIdx.x >> (4 + walk.panels_shift);
  // The addends are on their way while the other warps finish.
  ResultElement element(problem.result, first_row + row, column,
                        row < rows && column < problem.result.columns);
  __syncthreads();
  _Pragma("unroll 1") while (row < rows && column < problem.result.columns) {
    const float* first =
        of_warps + (own / kPanelColumns * warps * lines + row * parts) * kPanelColumns + own % kPanelColumns;
    float sum = total(first);
    if (problem.result.gate != Gate::kNone)
      sum = gated(problem.result, sum, total(first + warps * lines * columns));
    element.store(problem.result, sum);
    row += blockDim.x >> (4 + walk.panels_shift);
    if (row < rows) element = ResultElement(problem.result, first_row + row, column, true);
  }
}

template <typename Format, int kTiles>
__global__ void __launch_bounds__(kWarp << kMostWarpsShift, 1)
    few_rows_kernel(const __grid_constant__ FewRowsProblem problem, const __grid_constant__ Walk walk) {
  allow_next_kernel();
  const StoredWeights& weights = problem.weights;
  const RowParts& parts = problem.parts;
  const int lane = threadIdx.x % kWarp;
  const int warp = threadIdx.x / kWarp;
  const int slice = warp & ((1 << walk.warps_shift) - 1);
  const int slot = warp >> walk.warps_shift;
  const int result_panel = (blockIdx.x << walk.panels_shift) + (slot & ((1 << walk.panels_shift) - 1));
  const PanelLane at(weights, result_panel + (slot >> walk.panels_shift) * walk.result_panels, lane);
  const int first = slice * walk.runs;
  const int end = result_panel < walk.result_panels
                      ? min(first + walk.runs, (weights.depth + kRunLength - 1) / kRunLength)
                      : 0;
  if ((at.panel + 1) * kPanelColumns <= weights.columns) {
    prefetch_bytes(at.start + slice * walk.prefetch_stride, walk.prefetch_bytes);
    const auto scale_bytes = static_cast<int>(weights.scales.panel_stride * weights.scales.bits / 8);
    if (slice == 0) prefetch_bytes(weights.scales.data + Long{at.panel} * scale_bytes, scale_bytes);
  }
  prefetch_factors(problem.source);

  const int first_row = blockIdx.y * parts.rows_per_pass;
  const int rows = min(parts.rows_per_pass, problem.source.rows - first_row);
  const int lines = rows * parts.parts;
  char* pass =
      parts.data == nullptr ? dynamic_shared<char>() : parts.data + Long{parts.pass_bytes} * blockIdx.y;
  await_last_kernel();
  if (parts.data == nullptr) {
    _Pragma("unroll 1") for (int row = 0; row < rows; ++row)
        split_short_row<Format::kHasBytes>(ShortRow(problem.source, row), RowLines(parts, pass, row));
    __syncthreads();
  }

  // A lane without a line of its own reads the first, and its sums are dropped.
  TileLane tiles[kTiles];
  NPURT_UNROLL for (int tile = 0; tile < kTiles; ++tile) {
    const int line = 8 * tile + lane / 4;
    const int pair = 4 * tile + lane % 4;
    tiles[tile] = {
        pass + (line < lines ? line : 0) * parts.line_bytes + at.depth(first) * (Format::kHasBytes ? 1 : 2),
        reinterpret_cast<const float4*>(pass + parts.scales_start +
                                        (2 * pair < lines ? pair : 0) * parts.pair_bytes) +
            first};
  }
  Sums sums[kTiles] = {};
  add_runs<Format>(at, first, end, tiles, sums);

  float* of_warps = dynamic_shared<float>() + walk.sums_start / sizeof(float);
  NPURT_UNROLL for (int i = 0; i < 2 * kTiles; ++i) {
    const int line = i / 2 * 8 + lane % 4 * 2 + i % 2;
    if (line >= lines) continue;
    *reinterpret_cast<float2*>(of_warps + (warp * lines + line) * kPanelColumns + 2 * at.pair) = {
        sums[i / 2][i % 2] * Format::kUnit, sums[i / 2][2 + i % 2] * Format::kUnit};
  }
  store_results(problem, walk, of_warps, first_row, rows, lines);
}

// As many blocks as run at once, if there are panels and depths enough.
Walk walk_of(const FewRowsProblem& problem, int passes, int warps_shift) {
  // With a hundred blocks this covers the gap between two kernels, and stays in the cache until it is read.
  constexpr Long kBytesAhead = 32 << 10;
  const int batches = (problem.weights.depth + kBatchDepth - 1) / kBatchDepth;
  Walk walk{(problem.result.columns + kPanelColumns - 1) / kPanelColumns, 0,
            problem.result.gate == Gate::kNone ? warps_shift : warps_shift - 1};
  const auto has_too_many_blocks = [&] {
    return (walk.result_panels >> walk.panels_shift) * Long{passes} > problem.multiprocessors
                                                                          << (kMostWarpsShift - warps_shift);
  };
  for (; walk.warps_shift > 0 && (has_too_many_blocks() || batches <= 1 << walk.warps_shift >> 1);
       --walk.warps_shift)
    ++walk.panels_shift;
  walk.runs = (((batches - 1) >> walk.warps_shift) + 1) * kBatchRuns;
  walk.prefetch_stride = static_cast<int>(problem.weights.panel_bytes >> walk.warps_shift) / 16 * 16;
  walk.prefetch_bytes = static_cast<int>(min(Long{walk.prefetch_stride}, kBytesAhead >> warps_shift));
  walk.sums_start = problem.parts.data == nullptr ? problem.parts.pass_bytes : 0;
  return walk;
}

}  // namespace

cudaError_t multiply_few_rows(const FewRowsProblem& problem, cudaStream_t stream) {
  const RowParts& parts = problem.parts;
  const int passes = (problem.source.rows + parts.rows_per_pass - 1) / parts.rows_per_pass;
  const int lines = parts.rows_per_pass * parts.parts;
  // Few panels need many warps each, and so does splitting a long row.
  const bool is_wide = problem.weights.columns / kPanelColumns * Long{passes} > 2 * problem.multiprocessors &&
                       (parts.data != nullptr || parts.padded_depth <= kLongestShortRow / 2);
  const int warps_shift = is_wide ? kMostWarpsShift - 1 : kMostWarpsShift;
  const Walk walk = walk_of(problem, passes, warps_shift);
  const LaunchShape shape(dim3(((walk.result_panels - 1) >> walk.panels_shift) + 1, passes),
                          kWarp << warps_shift,
                          walk.sums_start + (lines * kPanelColumns * sizeof(float) << warps_shift));
  const auto run = [&](auto format) {
    using Format = decltype(format);
    return launch(lines > 8 ? few_rows_kernel<Format, 2> : few_rows_kernel<Format, 1>, shape, stream, problem,
                  walk);
  };
  if (problem.weights.format == WeightFormat::kBF16) return run(SameHalves<Type::kBF16>());
  if (problem.weights.format != WeightFormat::kF16) return with_quantized_format(problem.weights, run);
  return parts.kind == RowParts::Kind::kF16 ? run(SameHalves<Type::kF16>()) : run(SplitHalves());
}

}  // namespace npurt::cuda
