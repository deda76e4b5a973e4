// An implicit product on int8 tensor cores: a row is the window of one result's pixel, and a column a filter.
//
// uint8 becomes int8 by a flip of its top bit. The zero points are taken out of the sums afterwards, by the
// sums of the rows and of the columns, which are products by ones. All of it wraps as the reference does.
#include "backends/cuda/gpu/digits.h"
#include "backends/cuda/gpu/launch.h"
#include "backends/cuda/gpu/warp_product.h"
#include "backends/cuda/integer/integer_output.h"

namespace npurt::cuda {
namespace {

using namespace simt;

constexpr int kTileRows = 32;
constexpr int kMostWarps = 8;
using Tile = WarpProduct<int, kTileRows>;

// Of one group.
struct Sizes {
  Word rows, columns, depth;
  Divisor column_tiles, row_tiles;
  Divisor channels, kernel[kWindowAxes];  // The digits of a depth.
  Divisor output[kWindowAxes];            // Those of a row.
  int depth_parts;
};

// A fragment is put together from pieces of kPiece bytes, none of which crosses from one tap to the next.
template <int kPiece>
NPURT_SIMT void load_piece(Fragment& fragment, int at, const char* source) {
  if constexpr (kPiece == sizeof(Fragment)) {
    fragment = *reinterpret_cast<const Fragment*>(source);
  } else if constexpr (kPiece == sizeof(Word)) {
    fragment.words[at / 4] = *reinterpret_cast<const Word*>(source);
  } else {
    fragment.words[at / 4] = (fragment.words[at / 4] & ~(0xffU << at % 4 * 8)) |
                             Word{static_cast<unsigned char>(*source)} << at % 4 * 8;
  }
}

// Where a row's window starts, which may be in the padding.
struct Corner {
  int at[kWindowAxes];
  Long offset;
};

NPURT_SIMT Corner corner_of(const IntegerProduct& product, const Sizes& sizes, Word row) {
  const WindowProblem::Axis* axes = product.window.axes;
  Corner corner;
  NPURT_UNROLL for (int axis = kWindowAxes - 1; axis >= 0; --axis) corner.at[axis] =
      take_digit(row, sizes.output[axis]) * static_cast<int>(axes[axis].stride) -
      static_cast<int>(axes[axis].pad_begin);
  Long pixel = row;
  NPURT_UNROLL for (int axis = 0; axis < kWindowAxes; ++axis) pixel =
      pixel * axes[axis].input + corner.at[axis];
  corner.offset = pixel * product.input_pixel;
  return corner;
}

// Leaves what lies in the padding as it is.
template <int kPiece>
NPURT_SIMT void load_windows(const IntegerProduct& product, const Sizes& sizes, const char* input,
                             const Corner (&corners)[Tile::kRowLoads], Word depth, int at,
                             Fragment (&left)[Tile::kRowLoads]) {
  const WindowProblem::Axis* axes = product.window.axes;
  const int channel = take_digit(depth, sizes.channels);
  int shifts[kWindowAxes];
  NPURT_UNROLL for (int axis = kWindowAxes - 1; axis >= 0; --axis) shifts[axis] =
      (axis == 0 ? depth : take_digit(depth, sizes.kernel[axis])) * static_cast<int>(axes[axis].dilation);
  const char* tap =
      input + ((shifts[0] * axes[1].input + shifts[1]) * axes[2].input + shifts[2]) * product.input_pixel +
      channel;
  NPURT_UNROLL for (int i = 0; i < Tile::kRowLoads; ++i) {
    bool is_inside = true;
    NPURT_UNROLL for (int axis = 0; axis < kWindowAxes; ++axis) is_inside &=
        static_cast<Word>(corners[i].at[axis] + shifts[axis]) < static_cast<Word>(axes[axis].input);
    if (is_inside) load_piece<kPiece>(left[i], at, tap + corners[i].offset);
  }
}

// Beyond the depth the input is its zero point, as in the padding, and the weights are 0.
template <int kPiece>
__global__ void __launch_bounds__(kMostWarps* kWarp, 2)
    integer_product_kernel(const __grid_constant__ IntegerProduct product,
                           const __grid_constant__ Sizes sizes) {
  const int warp = threadIdx.x / kWarp;
  Word group = blockIdx.x * (blockDim.x / kWarp / sizes.depth_parts) + warp / sizes.depth_parts;
  const Word first_column = take_digit(group, sizes.column_tiles) * kTileColumns;
  const Word first_row = take_digit(group, sizes.row_tiles) * kTileRows;
  const bool has_tile = group < product.window.groups;
  if (!has_tile) group = 0;
  // Rows and columns beyond the end repeat the last.
  Corner corners[Tile::kRowLoads];
  NPURT_UNROLL for (int i = 0; i < Tile::kRowLoads; ++i) corners[i] =
      corner_of(product, sizes, min(first_row + own_row(i), sizes.rows - 1));
  const char* filters[kColumnLoads];
  NPURT_UNROLL for (int j = 0; j < kColumnLoads; ++j) filters[j] =
      product.window.weights +
      (Long{group} * sizes.columns + min(first_column + own_column(j), sizes.columns - 1)) * sizes.depth;
  const char* input = product.window.input + group * product.input_group;

  begin_kernel();
  constexpr Word kOne = 0x01010101;
  const Word ones[4] = {kOne, kOne, kOne, kOne};
  const bool is_unsigned = product.window.type == Type::kU8;
  const int zero_point = input_zero_point(product);
  const Word padding = (zero_point & 0xff) * kOne;
  const Word flips = is_unsigned ? 0x80 * kOne : 0;
  const int signed_zero_point = zero_point - (is_unsigned ? 128 : 0);
  const bool sums_rows = product.weight_zero_points.data != nullptr;
  Tile tile;
  int column_sums[kColumnLoads][4] = {};
  int row_sums[kTileRows / 16][4] = {};
  Word terms = 0;
#pragma unroll 1
  for (Word step = warp % sizes.depth_parts * kStepBytes; has_tile && step < sizes.depth;
       step += sizes.depth_parts * kStepBytes) {
    Fragment left[Tile::kRowLoads];
    Fragment right[kColumnLoads] = {};
    NPURT_UNROLL for (Fragment& fragment : left) fragment = {{padding, padding, padding, padding}};
    NPURT_UNROLL for (int at = 0; at < sizeof(Fragment); at += kPiece) {
      const Word depth = step + own_depth_byte() + at;
      if (depth >= sizes.depth) continue;
      NPURT_UNROLL for (int j = 0; j < kColumnLoads; ++j)
          load_piece<kPiece>(right[j], at, filters[j] + depth);
      load_windows<kPiece>(product, sizes, input, corners, depth, at, left);
    }
    NPURT_UNROLL for (int i = 0; i < 4 * Tile::kRowLoads; ++i) left[i / 4].words[i % 4] ^= flips;
    tile.add_step(left, right, [](int(&sums)[4], const Word(&rows)[4], const Word* column) {
      multiply_bytes(sums, rows, column);
    });
    if (signed_zero_point != 0) {
      NPURT_UNROLL for (int j = 0; j < 2 * kColumnLoads; ++j)
          multiply_bytes(column_sums[j / 2], ones, right[j / 2].words + j % 2 * 2);
    }
    if (sums_rows) {
      NPURT_UNROLL for (int i = 0; i < Tile::kRowLoads; ++i) {
        const Word* upper = left[i / 2 * 2].words + i % 2 * 2;
        const Word* lower = left[i / 2 * 2 + 1].words + i % 2 * 2;
        const Word rows[4] = {upper[0], lower[0], upper[1], lower[1]};
        multiply_bytes(row_sums[i / 2], rows, ones);
      }
    }
    terms += kStepBytes;
  }

  const Word column = first_column + own_result_column();
  const int count =
      has_tile && column < sizes.columns ? min(static_cast<int>(sizes.columns - column), kLanes) : 0;
  const Long filter = group * product.column_group + column;
  NPURT_UNROLL for (int lane = 0; lane < kLanes; ++lane) {
    const Word of_weights = lane < count ? weight_zero_point(product, filter + lane) : 0;
    const Word of_input = signed_zero_point;
    NPURT_UNROLL for (int i = 0; i < Tile::kRowLoads; ++i) tile.at(i, lane) =
        static_cast<int>(tile.at(i, lane) - of_input * column_sums[lane / 2][lane % 2] -
                         of_weights * (row_sums[i / 2][i % 2 * 2] - terms * of_input));
  }
  const IntegerOutput output(product, filter, count, true,
                             product.has_aligned_output && sizes.columns % kLanes == 0);
  tile.for_each_row<Word>(sizes.depth_parts, [&](int row, const Word(&sums)[kLanes]) {
    if (count > 0 && first_row + row < sizes.rows)
      output.store(group * product.output_group + (first_row + row) * product.output_pixel + column, sums);
  });
}

}  // namespace

cudaError_t multiply_on_tensor_cores(const IntegerProduct& product, cudaStream_t stream) {
  const WindowProblem& window = product.window;
  const Long channels = window.input_channels / window.groups;
  Sizes sizes{static_cast<Word>(window.batch), static_cast<Word>(window.output_channels / window.groups),
              static_cast<Word>(channels)};
  for (int axis = 0; axis < kWindowAxes; ++axis) {
    sizes.kernel[axis] = make_divisor(window.axes[axis].kernel);
    sizes.output[axis] = make_divisor(window.axes[axis].output);
    sizes.depth *= sizes.kernel[axis].value;
    sizes.rows *= sizes.output[axis].value;
  }
  sizes.channels = make_divisor(channels);
  sizes.column_tiles = make_divisor(parts_of(sizes.columns, kTileColumns));
  sizes.row_tiles = make_divisor(parts_of(sizes.rows, kTileRows));
  const Long tiles = window.groups * sizes.row_tiles.value * sizes.column_tiles.value;
  sizes.depth_parts = choose_depth_parts(tiles, sizes.depth, kMostWarps);
  const int warps = max(sizes.depth_parts, 4);
  const auto kernel = channels % 16 == 0
                          ? integer_product_kernel<16>
                          : (channels % 4 == 0 ? integer_product_kernel<4> : integer_product_kernel<1>);
  return launch(kernel,
                {static_cast<unsigned>(parts_of(tiles, warps / sizes.depth_parts)), warps * kWarp,
                 warps * Tile::kSharedBytes},
                stream, product, sizes);
}

}  // namespace npurt::cuda
