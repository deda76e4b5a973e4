// A product of a few rows by weights, which takes as long as reading the weights does.
//
// A block stays on its multiprocessor and takes panel after panel. Its warps divide the depth, and multiply
// on tensor cores with the weights as the left operand. With a gate, half of them take the panel of the other
// half. The weights are fetched into the second-level cache well ahead, from before the last kernel has
// ended.
#include <type_traits>

#include "backends/cuda/gpu/launch.h"
#include "backends/cuda/products/result_rows.h"
#include "backends/cuda/products/row_preparation.h"
#include "backends/cuda/products/weight_formats.h"

namespace npurt::cuda {
namespace {

constexpr int kWarps = 16;
constexpr int kThreads = kWarps * kWarp;
constexpr int kBatchRuns = kBatchDepth / kRunLength;

using Sums = float[4];

// Dense halves in the type of the rows' parts, and float16 as two parts of bfloat16.
template <Type kParts>
struct SameHalves : HalfRows {
  static constexpr Type kType = kParts;
};
struct SplitHalves : HalfRows {};

// A lane's place in a tile of eight lines.
struct TileLane {
  const char* line;
  const char* scales;
};

template <typename Format>
NPURT_SIMT void add_levels(const Levels& levels, const TileLane& rows, const RowParts& parts, int run,
                           int eighth, Sums& sums) {
  const uint2 bytes = *reinterpret_cast<const uint2*>(rows.line + run * kRunLength);
  const float4 numbers =
      *reinterpret_cast<const float4*>(rows.scales + run * parts.line_pairs * sizeof(float4));
  NPURT_UNROLL for (int half = 0; half < (Format::kHasTwoScales ? 2 : 1); ++half) {
    Word right[2] = {bytes.x, bytes.y};
    if (Format::kIsInterleaved) {
      right[0] = __byte_perm(bytes.x, bytes.y, 0x6420);
      right[1] = __byte_perm(bytes.x, bytes.y, 0x7531);
    }
    if (Format::kHasTwoScales && eighth / 2 != half) right[0] = right[1] = 0;
    int products[4] = {};
    multiply_bytes(products, levels.words, right);
    NPURT_UNROLL for (int i = 0; i < 4; ++i) sums[i] =
        fmaf(static_cast<float>(products[i]) * levels.scales[half][i / 2], i % 2 == 0 ? numbers.x : numbers.y,
             sums[i]);
  }
  if constexpr (Format::kHasOffsets) {
    NPURT_UNROLL for (int i = 0; i < 4; ++i) sums[i] =
        fmaf(levels.offsets[i / 2], i % 2 == 0 ? numbers.z : numbers.w, sums[i]);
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

template <typename Format, int kTiles>
NPURT_SIMT void add_run(const typename Format::Raw& raw, const PanelLane& at, const TileLane (&rows)[kTiles],
                        const RowParts& parts, int run, Sums (&sums)[kTiles]) {
  if constexpr (Format::kHasBytes) {
    const Levels levels = Format::decode(raw, at, run);
    NPURT_UNROLL for (int tile = 0; tile < kTiles; ++tile)
        add_levels<Format>(levels, rows[tile], parts, run, at.eighth, sums[tile]);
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

// How a launch's blocks walk the panels. A unit is a panel of the result.
struct Walk {
  int units;
  int sides;  // The panels of weights in a unit.
  int units_ahead;
  int prefetch_bytes;  // Of each panel.
  int early;
};

// Each warp fetches a share.
NPURT_SIMT void prefetch_unit(const StoredWeights& weights, const Walk& walk, int unit) {
  if (unit >= walk.units) return;
  const int warps = kWarps / walk.sides;
  const int warp = threadIdx.x / kWarp;
  const Long panel = unit + warp / warps * walk.units;
  if ((panel + 1) * kPanelColumns > weights.columns) return;
  const int share = (walk.prefetch_bytes / warps + 127) / 128 * 128;
  const int first = warp % warps * share;
  prefetch_bytes(weights.values + panel * weights.panel_bytes + first,
                 min(share, walk.prefetch_bytes - first));
  const auto scale_bytes = static_cast<int>(weights.scales.panel_stride * weights.scales.bits / 8);
  if (warp % warps == 0) prefetch_bytes(weights.scales.data + panel * scale_bytes, scale_bytes);
}

template <typename Format, int kTiles>
__global__ void __launch_bounds__(kThreads, 2)
    few_rows_kernel(const __grid_constant__ FewRowsProblem problem, const Walk walk) {
  // The warps' sums take turns between two buffers, so a unit needs one barrier.
  __shared__ float2 of_warps[2][kWarps][8 * kTiles][kPanelColumns / 2];
  const StoredWeights& weights = problem.weights;
  const RowParts& parts = problem.parts;
  for (int i = 0; i < walk.units_ahead; ++i) prefetch_unit(weights, walk, blockIdx.x + i * gridDim.x);
  // The next kernel's prefetches should come just as this one's loads run out.
  const auto is_last = [&](int unit) { return unit + gridDim.x >= walk.units; };
  if (walk.early == 1 || (walk.early == 0 && is_last(blockIdx.x))) allow_next_kernel();
  await_last_kernel();

  const int first_row = blockIdx.y * parts.rows_per_pass;
  const int rows = min(parts.rows_per_pass, problem.source.rows - first_row);
  char* pass = parts.data + Long{parts.pass_bytes} * blockIdx.y;
  if (parts.data == nullptr) {
    pass = dynamic_shared<char>();
    for (int row = 0; row < rows; ++row) split_row(problem, first_row + row, pass);
    __syncthreads();
  }

  const int lane = threadIdx.x % kWarp;
  const int warp = threadIdx.x / kWarp;
  const int warps = kWarps / walk.sides;
  const int lines = rows * parts.parts;
  const int runs = (weights.depth + kRunLength - 1) / kRunLength;
  // A lane without a line of its own reads the first, and its sums are dropped.
  TileLane tiles[kTiles];
  NPURT_UNROLL for (int tile = 0; tile < kTiles; ++tile) {
    const int line = 8 * tile + lane / 4;
    const int pair = 4 * tile + lane % 4;
    tiles[tile] = {
        pass + (line < lines ? line : 0) * parts.line_bytes + lane % 4 * (Format::kHasBytes ? 8 : 16),
        pass + parts.scales_start + (pair < parts.line_pairs ? pair : 0) * sizeof(float4)};
  }

  for (int unit = blockIdx.x, turn = 0; unit < walk.units; unit += gridDim.x, turn ^= 1) {
    prefetch_unit(weights, walk, unit + walk.units_ahead * gridDim.x);
    if (is_last(unit)) allow_next_kernel();
    const int row = threadIdx.x / kPanelColumns;
    const int column = unit * kPanelColumns + threadIdx.x % kPanelColumns;
    const bool has_element = row < rows && column < problem.result.columns;

    const PanelLane at(weights, unit + warp / warps * walk.units, lane);
    Sums sums[kTiles] = {};
    for (int first = warp % warps * kBatchRuns; first < runs; first += warps * kBatchRuns) {
      typename Format::Raw raws[kBatchRuns] = {};
      NPURT_UNROLL for (int i = 0; i < kBatchRuns; ++i) {
        if (first + i < runs) raws[i] = Format::load(at, first + i);
      }
      NPURT_UNROLL for (int i = 0; i < kBatchRuns; ++i)
          add_run<Format>(raws[i], at, tiles, parts, first + i, sums);
    }
    const ResultElement element(problem.result, first_row + row, column, has_element);
    NPURT_UNROLL for (int i = 0; i < 2 * kTiles; ++i) {
      const int line = i / 2 * 8 + lane % 4 * 2 + i % 2;
      if (line < lines) of_warps[turn][warp][line][lane / 4] = {sums[i / 2][i % 2], sums[i / 2][2 + i % 2]};
    }
    __syncthreads();
    if (!has_element) continue;

    float halves[2] = {};
    for (int line = (row + 1) * parts.parts - 1; line >= row * parts.parts; --line) {
      NPURT_UNROLL for (int other = 0; other < kWarps; ++other) halves[other / (kWarps / 2)] +=
          (&of_warps[turn][other][line][0].x)[threadIdx.x % kPanelColumns];
    }
    const float sum = walk.sides == 2 ? gated(problem.result, halves[0], halves[1]) : halves[0] + halves[1];
    simt::store_element(problem.result.target.type, element.place(), simt::as_word(element.finish(sum)));
  }
}

Walk walk_of(const FewRowsProblem& problem) {
  // With a hundred blocks this covers the gap between two kernels, and stays in the cache until it is read.
  static const Long kBytesAhead = getenv("X_AHEAD") ? atoi(getenv("X_AHEAD")) << 10 : 64 << 10;
  static const int early = getenv("X_EARLY") ? atoi(getenv("X_EARLY")) : 0;
  const int sides = problem.result.gate == Gate::kNone ? 1 : 2;
  const Long panel_bytes = problem.weights.panel_bytes;
  return {(problem.result.columns + kPanelColumns - 1) / kPanelColumns, sides,
          static_cast<int>(min(max(kBytesAhead / (sides * panel_bytes), Long{1}), Long{8})),
          static_cast<int>(min(panel_bytes, kBytesAhead / sides)), early};
}

}  // namespace

cudaError_t multiply_few_rows(const FewRowsProblem& problem, cudaStream_t stream) {
  const RowParts& parts = problem.parts;
  const Walk walk = walk_of(problem);
  const int passes = (problem.source.rows + parts.rows_per_pass - 1) / parts.rows_per_pass;
  // One block to a multiprocessor leaves room for the next kernel. Passes run side by side, to share the
  // reads.
  static const int per = getenv("X_PER") ? atoi(getenv("X_PER")) : 1;
  const int blocks =
      passes == 1 ? per * problem.multiprocessors : max(2 * problem.multiprocessors / passes, 1);
  const LaunchShape shape(dim3(min(walk.units, blocks), passes), kThreads,
                          parts.data == nullptr ? parts.pass_bytes : 0);
  const auto run = [&](auto format) {
    using Format = decltype(format);
    return launch(
        parts.rows_per_pass * parts.parts > 8 ? few_rows_kernel<Format, 2> : few_rows_kernel<Format, 1>,
        shape, stream, problem, walk);
  };
  if (problem.weights.format == WeightFormat::kBF16) return run(SameHalves<Type::kBF16>());
  if (problem.weights.format != WeightFormat::kF16) return with_quantized_format(problem.weights, run);
  return parts.kind == RowParts::Kind::kF16 ? run(SameHalves<Type::kF16>()) : run(SplitHalves());
}

}  // namespace npurt::cuda
