// The launches before and after a product that cannot do their work itself.
#include "backends/cuda/gpu/flat_grid.h"
#include "backends/cuda/gpu/launch.h"
#include "backends/cuda/products/result_rows.h"
#include "backends/cuda/products/row_parts.h"

namespace npurt::cuda {
namespace {

constexpr int kMostThreads = kLongestShortRow / (8 * kShortChunks);

int threads_for(int depth, int most) { return min((depth + 8 * kWarp - 1) / (8 * kWarp) * kWarp, most); }

NPURT_SIMT simt::Spread spread_of(int columns) {
  return columns % 8 == 0 ? simt::Spread::kAlignedRun : simt::Spread::kStrided;
}

__global__ void __launch_bounds__(kFlatThreads)
    prepare_kernel(const __grid_constant__ RowSource source, Floats target) {
  begin_kernel();
  const RowReader reader(source, blockIdx.x);
  RowReader::for_each_eight(source.depth, [&](int first) {
    Eight values;
    const float scale = reader.read(first, values);
    simt::Lanes lanes;
    NPURT_UNROLL for (int i = 0; i < 8; ++i) lanes.words[i] = simt::as_word(values[i] * scale);
    char* place = target.data + (Long{blockIdx.x} * source.depth + first) * simt::bytes_of(target.type);
    simt::store_lanes(target.type, spread_of(source.depth), place, 1, min(source.depth - first, 8), lanes);
  });
}

__global__ void __launch_bounds__(kMostThreads) split_kernel(const __grid_constant__ FewRowsProblem problem) {
  allow_next_kernel();
  prefetch_factors(problem.source);
  const RowParts& parts = problem.parts;
  const RowLines target(parts, parts.data + Long{parts.pass_bytes} * (blockIdx.x / parts.rows_per_pass),
                        blockIdx.x % parts.rows_per_pass);
  const ShortRow row(problem.source, blockIdx.x);
  const bool has_bytes = parts.kind == RowParts::Kind::kBytes;
  await_last_kernel();
  if (!parts.is_short) return split_row(problem.source, blockIdx.x, has_bytes, target);
  has_bytes ? split_short_row<true>(row, target) : split_short_row<false>(row, target);
}

__global__ void gate_kernel(Floats sums, const __grid_constant__ ResultRows result, bool is_aligned,
                            Long items) {
  begin_kernel();
  const simt::Spread spread = is_aligned ? spread_of(result.columns) : simt::Spread::kStrided;
  for_each_item(items, [&](Long row) {
    const int first = 8 * static_cast<int>(take_digit(row, (result.columns + 7) / 8));
    const int count = min(result.columns - first, 8);
    simt::Lanes halves[2];
    NPURT_UNROLL for (int half = 0; half < 2; ++half) {
      const Long index = (2 * row + half) * result.columns + first;
      halves[half] =
          simt::load_lanes(sums.type, spread, sums.data + index * simt::bytes_of(sums.type), 1, count);
    }
    const bool is_bare = result.addend.data == nullptr && result.bias.data == nullptr && !result.has_relu;
    NPURT_UNROLL for (int i = 0; i < 8; ++i) {
      const float value =
          gated(result, simt::as_float(halves[0].words[i]), simt::as_float(halves[1].words[i]));
      halves[0].words[i] = simt::as_word(
          is_bare ? value : ResultElement(result, row, first + i, i < count).finish(result, value));
    }
    char* place = result.target.data + (row * result.columns + first) * simt::bytes_of(result.target.type);
    simt::store_lanes(result.target.type, spread, place, 1, count, halves[0]);
  });
}

}  // namespace

cudaError_t prepare_rows(const RowSource& source, simt::Type type, char* target, cudaStream_t stream) {
  return launch(prepare_kernel, {source.rows, threads_for(source.depth, kFlatThreads)}, stream, source,
                {target, type});
}

cudaError_t split_rows(const FewRowsProblem& problem, cudaStream_t stream) {
  return launch(split_kernel, {problem.source.rows, threads_for(problem.parts.padded_depth, kMostThreads)},
                stream, problem);
}

cudaError_t apply_gate(Floats sums, Long rows, const ResultRows& result, cudaStream_t stream) {
  const Long items = rows * ((result.columns + 7) / 8);
  const bool is_aligned = reinterpret_cast<size_t>(result.target.data) % 16 == 0;
  return launch(gate_kernel, {flat_blocks(items), kFlatThreads}, stream, sums, result, is_aligned, items);
}

}  // namespace npurt::cuda
