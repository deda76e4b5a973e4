// Each group's rows are cut into bands. The grid has as many as any ends can make, and each warp finds its
// own from the ends, so the routing changes no launch. An expert without rows is not read.
#include "backends/cuda/experts/grouped_matmul.h"
#include "backends/cuda/gpu/digits.h"
#include "backends/cuda/gpu/index_fault.h"
#include "backends/cuda/gpu/launch.h"
#include "backends/cuda/gpu/warp_product.h"

namespace npurt::cuda {
namespace {

using namespace simt;

constexpr int kFewRows = 16;
constexpr int kManyRows = 64;
constexpr int kDotRows = 8;
constexpr int kDotColumns = 4;
constexpr int kDotWarps = 4;

// The rows after the last end are a further group, of depth 0.
struct Band {
  Long group = 0;
  Long first_row = 0;
  int rows = 0;  // 0 where there are fewer bands.
};

NPURT_SIMT Long end_of(const GroupedProduct& product, Long group) {
  if (group < 0 || group >= product.groups) return group < 0 ? 0 : product.rows;
  return product.has_wide_ends ? reinterpret_cast<const Long*>(product.ends)[group]
                               : reinterpret_cast<const int*>(product.ends)[group];
}

// A whole warp calls it. The grid's first warp goes on to check all ends, and a wrong group has no rows.
template <int kRows>
NPURT_SIMT Band find_band(const GroupedProduct& product, Long number) {
  const int lane = threadIdx.x % kWarp;
  const bool checks = blockIdx.x == 0 && threadIdx.x < kWarp;
  Band band;
  for (Long first = 0; first <= product.groups && (checks || number >= 0); first += kWarp) {
    const Long begin = end_of(product, first + lane - 1);
    const Long end = end_of(product, first + lane);
    const bool is_right = begin >= 0 && begin <= end && end <= product.rows;
    const Word wrong = __ballot_sync(~0U, !is_right);
    if (checks && lane == __ffs(wrong) - 1) record_first(*product.fault, {product.node, end, product.rows});
    const int rows = is_right ? static_cast<int>(end - begin) : 0;
    const Word own = (Word(rows) + kRows - 1) / kRows;
    Word through = own;
    NPURT_UNROLL for (int distance = 1; distance < kWarp; distance *= 2) {
      const Word before = __shfl_up_sync(~0U, through, distance);
      if (lane >= distance) through += before;
    }
    const Long within = number - (through - own);
    const Word holders = __ballot_sync(~0U, within >= 0 && within < own);
    if (holders != 0) {
      const int holder = __ffs(holders) - 1;
      band = {first + holder, __shfl_sync(~0U, begin + within * kRows, holder),
              __shfl_sync(~0U, static_cast<int>(min(rows - within * kRows, Long{kRows})), holder)};
    }
    number -= __shfl_sync(~0U, through, kWarp - 1);
  }
  return band;
}

// Neighbouring blocks take neighbouring bands, which share their weights in the cache.
template <Type kType, int kRows>
__global__ void __launch_bounds__(kRows == kFewRows ? 256 : 128)
    grouped_tiles_kernel(const __grid_constant__ GroupedProduct product, Word bands, int depth_parts) {
  using Tile = WarpProduct<float, kRows>;
  begin_kernel();
  const Band band = find_band<kRows>(product, blockIdx.x % bands);
  if (band.rows == 0) return;
  const int warp = threadIdx.x / kWarp;
  const Long first_column =
      (Long{blockIdx.x / bands} * (blockDim.x / kWarp / depth_parts) + warp / depth_parts) * kTileColumns;
  const Long bytes = product.depth * bytes_of(kType);
  const Long end = band.group < product.groups && first_column < product.columns ? bytes : 0;
  const char* rows = product.left + (band.first_row + own_row(0)) * bytes;
  const char* columns[kColumnLoads];
  NPURT_UNROLL for (int j = 0; j < kColumnLoads; ++j) columns[j] =
      product.weights +
      (band.group * product.columns + min(first_column + own_column(j), product.columns - 1)) * bytes;

  Tile tile;
#pragma unroll 2
  for (Long step = warp % depth_parts * kStepBytes; step < end; step += depth_parts * kStepBytes) {
    const Long at = step + own_depth_byte();
    Fragment left[Tile::kRowLoads] = {};
    Fragment right[kColumnLoads] = {};
    NPURT_UNROLL for (int j = 0; j < kColumnLoads; ++j) {
      if (at < end) right[j] = *reinterpret_cast<const Fragment*>(columns[j] + at);
    }
    NPURT_UNROLL for (int i = 0; i < Tile::kRowLoads; ++i) {
      if (at < end && own_row(i) < band.rows)
        left[i] = *reinterpret_cast<const Fragment*>(rows + 8 * i * bytes + at);
    }
    tile.add_step(left, right,
                  [](float(&sums)[4], const Word(&a)[4], const Word* b) { multiply<kType>(sums, a, b); });
  }

  const Long column = first_column + own_result_column();
  const Type type = product.result_type;
  tile.template for_each_row<float>(depth_parts, [&](int row, const float(&sums)[kLanes]) {
    if (row >= band.rows || column >= product.columns) return;
    Lanes lanes;
    NPURT_UNROLL for (int lane = 0; lane < kLanes; ++lane) lanes.words[lane] = as_word(sums[lane]);
    store_lanes(type, product.columns % kLanes == 0 ? Spread::kAlignedRun : Spread::kStrided,
                product.result + ((band.first_row + row) * product.columns + column) * bytes_of(type), 1,
                static_cast<int>(min(product.columns - column, Long{kLanes})), lanes);
  });
}

// For float32, and for depths that tensor cores cannot load. A warp's lanes share the depth of a few dot
// products.
template <Type kType>
__global__ void __launch_bounds__(kDotWarps* kWarp)
    grouped_dots_kernel(const __grid_constant__ GroupedProduct product, Word bands) {
  begin_kernel();
  const Band band = find_band<kDotRows>(product, blockIdx.x % bands);
  const Long first_column = (Long{blockIdx.x / bands} * kDotWarps + threadIdx.x / kWarp) * kDotColumns;
  if (band.rows == 0 || first_column >= product.columns) return;
  const int lane = threadIdx.x % kWarp;
  const Long depth = band.group < product.groups ? product.depth : 0;
  // Only float32 comes here with aligned rows.
  const Spread spread = kType == Type::kWord && depth % 4 == 0 ? Spread::kAlignedRun : Spread::kStrided;
  float sums[kDotRows][kDotColumns] = {};
#pragma unroll 1
  for (Long at = lane * kLanes; at < depth; at += kWarp * kLanes) {
    const auto load = [&](const char* matrix, Long line) {
      return load_as<kType>(spread, matrix + (line * depth + at) * bytes_of(kType), 1,
                            static_cast<int>(min(depth - at, Long{kLanes})));
    };
    Lanes weights[kDotColumns];
    NPURT_UNROLL for (int j = 0; j < kDotColumns; ++j) weights[j] =
        load(product.weights, band.group * product.columns + min(first_column + j, product.columns - 1));
    NPURT_UNROLL for (int i = 0; i < kDotRows; ++i) {
      if (i >= band.rows) break;
      const Lanes row = load(product.left, band.first_row + i);
      NPURT_UNROLL for (int term = 0; term < kLanes * kDotColumns; ++term) {
        float& sum = sums[i][term % kDotColumns];
        sum = fmaf(as_float(row.words[term / kDotColumns]),
                   as_float(weights[term % kDotColumns].words[term / kDotColumns]), sum);
      }
    }
  }

  static_assert(kDotRows * kDotColumns == kWarp);
  float own = 0;
  NPURT_UNROLL for (int result = 0; result < kWarp; ++result) {
    if (result / kDotColumns >= band.rows) break;
    float sum = sums[result / kDotColumns][result % kDotColumns];
    NPURT_UNROLL for (int distance = kWarp / 2; distance > 0; distance /= 2) sum +=
        __shfl_xor_sync(~0U, sum, distance);
    if (lane == result) own = sum;
  }
  const Long column = first_column + lane % kDotColumns;
  if (lane / kDotColumns >= band.rows || column >= product.columns) return;
  const Long index = (band.first_row + lane / kDotColumns) * product.columns + column;
  store_element(product.result_type, product.result + index * bytes_of(product.result_type), as_word(own));
}

// Each group with rows may end in a short band.
Word most_bands(const GroupedProduct& product, int rows) {
  const Long groups = min(product.groups + 1, product.rows);
  return static_cast<Word>(groups + (product.rows - groups) / rows);
}

template <Type kType>
cudaError_t launch_dots(const GroupedProduct& product, cudaStream_t stream) {
  const Word bands = most_bands(product, kDotRows);
  const auto blocks = static_cast<unsigned>(bands * parts_of(product.columns, kDotWarps * kDotColumns));
  return launch(grouped_dots_kernel<kType>, {blocks, kDotWarps * kWarp}, stream, product, bands);
}

template <Type kType, int kRows>
cudaError_t launch_tiles(const GroupedProduct& product, cudaStream_t stream) {
  const int warps = kRows == kFewRows ? 8 : 4;
  const Word bands = most_bands(product, kRows);
  const Long column_tiles = parts_of(product.columns, kTileColumns);
  const int parts = choose_depth_parts(bands * column_tiles, product.depth * bytes_of(kType), warps);
  const auto blocks = static_cast<unsigned>(bands * parts_of(column_tiles, warps / parts));
  return launch(grouped_tiles_kernel<kType, kRows>,
                {blocks, warps * kWarp, warps * WarpProduct<float, kRows>::kSharedBytes}, stream, product,
                bands, parts);
}

template <Type kType>
cudaError_t multiply_halves(const GroupedProduct& product, cudaStream_t stream) {
  if (product.depth % kLanes != 0) return launch_dots<kType>(product, stream);
  return product.rows <= kFewRows * product.groups ? launch_tiles<kType, kFewRows>(product, stream)
                                                   : launch_tiles<kType, kManyRows>(product, stream);
}

}  // namespace

cudaError_t multiply_groups(const GroupedProduct& product, cudaStream_t stream) {
  if (product.type == Type::kWord) return launch_dots<Type::kWord>(product, stream);
  return product.type == Type::kF16 ? multiply_halves<Type::kF16>(product, stream)
                                    : multiply_halves<Type::kBF16>(product, stream);
}

}  // namespace npurt::cuda
