// The launches before and after a product that cannot do their work itself.
#include "backends/cuda/gpu/flat_grid.h"
#include "backends/cuda/gpu/launch.h"
#include "backends/cuda/products/result_rows.h"
#include "backends/cuda/products/row_preparation.h"

namespace npurt::cuda {
namespace {

constexpr int kMostThreads = 1024;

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
  begin_kernel();
  const RowParts& parts = problem.parts;
  split_row(problem, blockIdx.x, parts.data + Long{parts.pass_bytes} * (blockIdx.x / parts.rows_per_pass));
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
    NPURT_UNROLL for (int i = 0; i < 8; ++i) {
      const float value =
          gated(result, simt::as_float(halves[0].words[i]), simt::as_float(halves[1].words[i]));
      halves[0].words[i] = simt::as_word(ResultElement(result, row, first + i, i < count).finish(value));
    }
    simt::store_lanes(result.target.type, spread, ResultElement(result, row, first, false).place(), 1, count,
                      halves[0]);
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
