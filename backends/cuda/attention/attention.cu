// Attention in float32 arithmetic, for any sizes and strides. A lane takes one key for the scores, and then
// some columns of the result.
#include "backends/cuda/attention/attention_tile.h"
#include "backends/cuda/gpu/launch.h"

namespace npurt::cuda {
namespace {

using simt::kWarp;

constexpr int kWarps = 4;
constexpr int kRows = 8;  // Queries of a warp.
constexpr int kQueries = kWarps * kRows;
constexpr int kDepth = 64;   // That is in shared memory at a time.
constexpr int kColumns = 2;  // Of a lane. Wider results take several blocks.

using Tile = float[kWarp][kDepth + 4];
static_assert(kQueries == kWarp && kColumns * kWarp == kDepth);

// Zeros where the matrix ends.
NPURT_SIMT void load_tile(Tile& tile, const HeadMatrix& matrix, int row, int rows, int column, int columns,
                          const HeadMatrix* scales = nullptr) {
  for (int index = threadIdx.x; index < kWarp * kDepth; index += kWarps * kWarp) {
    const int i = index / kDepth;
    const int j = index % kDepth;
    tile[i][j] = i < rows - row && j < columns - column ? matrix.get(row + i, column + j) : 0;
    if (scales != nullptr && i < rows - row) tile[i][j] *= scales->get(row + i, 0);
  }
}

NPURT_SIMT float dot(const float* a, const float* b, float sum) {
  const float4 x = *reinterpret_cast<const float4*>(a);
  const float4 y = *reinterpret_cast<const float4*>(b);
  return fmaf(x.w, y.w, fmaf(x.z, y.z, fmaf(x.y, y.y, fmaf(x.x, y.x, sum))));
}

__global__ void __launch_bounds__(kWarps* kWarp)
    attention_kernel(const __grid_constant__ AttentionProblem given) {
  begin_kernel();
  __shared__ __align__(16) Tile queries, keys, values;
  const AttentionProblem problem = without_padding(given, QueryTile<kQueries>(given).item);
  const QueryTile<kQueries> tile(problem);
  const auto matrix = [&](const AttentionProblem::Matrices& all) {
    return HeadMatrix(all, tile.item, tile.head);
  };
  const HeadMatrix mask = matrix(problem.mask);
  const bool has_scales = problem.key_scales.data != nullptr;
  const HeadMatrix key_scales = matrix(problem.key_scales);
  const HeadMatrix value_scales = matrix(problem.value_scales);
  const int lane = threadIdx.x % kWarp;
  const int first_row = threadIdx.x / kWarp * kRows;
  const int first_column = blockIdx.y * kDepth;

  RunningSoftmax softmax[kRows];
  float results[kRows][kColumns] = {};
  for (int key = 0; key < tile.keys; key += kWarp) {
    float scores[kRows] = {};
    for (int depth = 0; depth < problem.depth; depth += kDepth) {
      __syncthreads();
      if (key == 0 || problem.depth > kDepth)
        load_tile(queries, matrix(problem.q), tile.first, problem.queries, depth, problem.depth);
      load_tile(keys, matrix(problem.k), key, problem.keys, depth, problem.depth,
                has_scales ? &key_scales : nullptr);
      if (depth == 0)
        load_tile(values, matrix(problem.v), key, problem.keys, first_column, problem.value_depth,
                  has_scales ? &value_scales : nullptr);
      __syncthreads();
      for (int i = 0; i < kDepth; i += 4) {
        NPURT_UNROLL for (int row = 0; row < kRows; ++row) scores[row] =
            dot(&queries[first_row + row][i], &keys[lane][i], scores[row]);
      }
    }
    NPURT_UNROLL for (int row = 0; row < kRows; ++row) {
      const int query = tile.first + first_row + row;
      const bool is_seen = query < problem.queries && sees(problem, query, key + lane);
      const float addend = is_seen && problem.mask.data != nullptr ? mask.get(query, key + lane) : 0;
      const float score = is_seen ? masked_score(problem, scores[row], addend) : -INFINITY;
      float most = score;
      for (int distance = kWarp / 2; distance > 0; distance /= 2)
        most = fmaxf(most, __shfl_xor_sync(~0U, most, distance));
      const float factor = softmax[row].raise(most);
      NPURT_UNROLL for (float& result : results[row]) result *= factor;
      scores[row] = softmax[row].weight(score);
    }
    for (int other = 0; other < kWarp; ++other) {
      NPURT_UNROLL for (int row = 0; row < kRows; ++row) {
        const float weight = __shfl_sync(~0U, scores[row], other);
        NPURT_UNROLL for (int i = 0; i < kColumns; ++i) results[row][i] =
            fmaf(weight, values[other][i * kWarp + lane], results[row][i]);
      }
    }
  }

  NPURT_UNROLL for (int row = 0; row < kRows; ++row) {
    for (int distance = kWarp / 2; distance > 0; distance /= 2)
      softmax[row].sum += __shfl_xor_sync(~0U, softmax[row].sum, distance);
    const int query = tile.first + first_row + row;
    const bool is_zero = softmax[row].gives_zeros(problem, mask, query);
    NPURT_UNROLL for (int i = 0; i < kColumns; ++i) {
      const int column = first_column + i * kWarp + lane;
      if (query >= problem.queries || column >= problem.value_depth) continue;
      simt::store_element(problem.result.type, matrix(problem.result).at(query, column),
                          simt::as_word(softmax[row].normalised(results[row][i], is_zero)));
    }
  }
}

}  // namespace

cudaError_t attend(const AttentionProblem& problem, cudaStream_t stream) {
  const dim3 grid(QueryTile<kQueries>::count(problem), (problem.value_depth + kDepth - 1) / kDepth);
  return launch(attention_kernel, {grid, kWarps * kWarp}, stream, problem);
}

}  // namespace npurt::cuda
