#include "backends/cpu/gemm/micro_kernels.h"

#include <hwy/highway.h>

#include <algorithm>
#include <array>
#include <span>
#include <type_traits>

#include "backends/cpu/gemm/simd/half_panels.h"
#include "backends/cpu/gemm/simd/int8_panels.h"
#include "backends/cpu/gemm/simd/segment_sums.h"
#include "backends/cpu/work_sharing.h"
#include "base/os/processor.h"

namespace npurt::cpu {

// What the files in simd/ define for each of Highway's targets. Those with "dot" use VNNI or sdot.
#define NPURT_DECLARE_TILES(target)         \
  namespace target {                        \
  RegisterTile float_tile(DType b);         \
  RegisterTile int8_tile(DType b);          \
  RegisterTile int8_dot_tile(DType b);      \
  RegisterTile widening_tile(DType b);      \
  RegisterTile blockwise_tile(DType b);     \
  RegisterTile blockwise_dot_tile(DType b); \
  RegisterTile gguf_tile(BlockType b);      \
  RegisterTile gguf_dot_tile(BlockType b);  \
  }

NPURT_DECLARE_TILES(HWY_NAMESPACE)
namespace baseline = HWY_NAMESPACE;
#if defined(__x86_64__)
NPURT_DECLARE_TILES(N_AVX2)
NPURT_DECLARE_TILES(N_AVX3)
namespace N_AVX2 {
RegisterTile int8_segment_tile(DType b);
}
namespace N_AVX3 {
RegisterTile int8_amx_tile(DType b);
RegisterTile bf16_amx_tile(DType b);
RegisterTile bf16_tile(DType b);
}  // namespace N_AVX3
#else
namespace HWY_NAMESPACE {
RegisterTile int8_mmla_tile(DType b);
RegisterTile bf16_tile(DType b);
RegisterTile f16_tile(DType b);
}  // namespace HWY_NAMESPACE
#endif

namespace {

// A panel of b stays in the first-level cache while the rows of a pass by from the second. With few rows, b
// is read best in one sweep. Shallow blocks are taller, so that starting one stays a small part of its work.
template <int64_t kRows, int64_t kPanels>
CacheBlock float_block(int64_t rows, int64_t depth) {
  return {.rows = std::max(kRows, 102 * std::min<int64_t>(64 / depth, 4)),
          .panels = kPanels,
          .depth = rows <= kFewRows ? kMaxBlockDepth : 384,
          .depth_unit = kDepthRun,
          .task_flops = kTiledTaskFlops};
}

// It uses the caches as a float block does. Every tile's height divides the unit of rows.
CacheBlock int8_block(int64_t /*rows*/, int64_t depth) {
  return {.rows = depth <= 64 ? 288 : 144,
          .panels = kMostInt8Panels,
          .depth = kMostSteps * kStepDepth,
          .row_unit = 12,
          .depth_unit = kSegmentSteps * kStepDepth,
          .task_flops = 2 * kTiledTaskFlops,
          .whole_tiles = true};
}

// Its tile has all the panels of a block, which are cut apart only where threads would have no work. The unit
// of rows is that of an AMX register.
CacheBlock int8_matrix_block(int64_t rows, int64_t depth) {
  CacheBlock block = int8_block(rows, depth);
  block.rows = 128;
  block.row_unit = 16;
  block.depth_unit = 16 * kStepDepth;
  block.task_flops *= 2;
  block.whole_tiles = false;
  return block;
}

// A block's rows are rounded once for all its panels, and stay in the second-level cache. The depth of a
// block decides the order of the sums, so it does not depend on the rows.
template <int64_t kRows, int64_t kRowUnit>
CacheBlock half_block(int64_t /*rows*/, int64_t /*depth*/) {
  return {.rows = kRows,
          .panels = 16,
          .depth = kHalfBlockDepth,
          .row_unit = kRowUnit,
          .depth_unit = kHalfDepthUnit,
          .task_flops = 2 * kTiledTaskFlops};
}

// The rows stay in the second-level cache, 256 KiB of them, while the weights stream past. A tile's height
// decides the order of its sums, so the rows are cut alike for any number of threads.
template <typename Activation>
CacheBlock weight_only_block(int64_t rows, int64_t depth) {
  constexpr int64_t kRowMultiple = 60;  // It suits every tile.
  constexpr int64_t kMostSums = 512;    // In rows times panels, which wait for the epilogue.
  const int64_t fitting = (int64_t{256} << 10) / (depth * int64_t{sizeof(Activation)});
  const int64_t most = fitting < 2 * kRowMultiple ? kRowMultiple : 2 * kRowMultiple;
  // A few rows beyond a block are not worth another pass over the weights.
  const int64_t height = rows < most + most / 2 ? rows : most;
  return {.rows = height,
          .panels = std::clamp<int64_t>(kMostSums / height, 1, 64),
          .depth = depth,
          .row_unit = height,
          .task_flops = kStreamedTaskFlops,
          .keeps_rows = true};
}

struct RowTypes {
  DType a;
  std::span<const DType> b;
  DType c;
};

constexpr std::array kOnlyF32{DType::kF32};
constexpr std::array kOnlyF16{DType::kF16};
constexpr std::array kOnlyBF16{DType::kBF16};
constexpr std::array kOnlyI8{DType::kI8};
constexpr std::array kIntegerWeights{DType::kI8, DType::kU8, DType::kI4, DType::kU4};
constexpr std::array kAllWeights{DType::kF16, DType::kBF16, DType::kF8E4M3FN, DType::kF8E5M2, DType::kF4E2M1,
                                 DType::kI8,  DType::kU8,   DType::kI4,       DType::kU4};

constexpr RowTypes kFloat{DType::kF32, kOnlyF32, DType::kF32};
constexpr RowTypes kInt8{kUnsignedShift == 0 ? DType::kU8 : DType::kI8, kOnlyI8, DType::kI32};
// The tile rounds the rows.
constexpr RowTypes kF16{DType::kF32, kOnlyF16, DType::kF32};
constexpr RowTypes kBF16{DType::kF32, kOnlyBF16, DType::kF32};
constexpr RowTypes kWidening{DType::kF32, kAllWeights, DType::kF32};
// The sums of a block are int32, until they are scaled.
constexpr RowTypes kBlockwise{DType::kI8, kIntegerWeights, DType::kF32};
// Its rows serve every BlockType.
constexpr RowTypes kGguf{DType::kI8, {}, DType::kF32};

struct TableRow {
  std::string_view name;
  Isa features;
  const RowTypes* types;
  RegisterTile (*tile)(DType b);
  CacheBlock (*block)(int64_t rows, int64_t depth);
  RegisterTile (*tile_for_blocks)(BlockType b) = nullptr;

  // The system is asked for AMX only here, when a row that needs it is about to be taken.
  bool runs_on(Isa isa) const {
    return has_features(isa, features) && (!has_features(features, Isa::kAmx) || request_amx());
  }
  MicroKernel with_weights(DType b) const {
    return {name, features, {types->a, b, types->c}, tile(b), block};
  }
  MicroKernel with_weights(BlockType b) const {
    return {name, features, {types->a, DType::kU8, types->c, b}, tile_for_blocks(b), block};
  }
};

// For the same types, the best comes first, and the last needs no feature. Those rows must pack b alike,
// since a model's file holds it for every processor. The rows of 16-bit factors are apart: they all need a
// feature, and each packs b for itself.
// clang-format off
#if defined(__x86_64__)
constexpr Isa kAvx2Vnni = Isa::kAvx2 | Isa::kAvxVnni;
constexpr Isa kAvx512Vnni = Isa::kAvx512 | Isa::kAvx512Vnni;
constexpr Isa kAvx512Bf16 = Isa::kAvx512 | Isa::kAvx512Bf16;
constexpr Isa kAmx = kAvx512Vnni | kAvx512Bf16 | Isa::kAmx;

constexpr auto kTable = std::to_array<TableRow>({
    // Cores with AVX-512 have twice the second-level cache, and need longer blocks to hide the wait for b.
    {"float_avx512",          Isa::kAvx512,   &kFloat,     N_AVX3::float_tile,         float_block<204, 16>},
    {"float_avx2",            Isa::kAvx2,     &kFloat,     N_AVX2::float_tile,         float_block<102, 8>},
    {"float_ssse3",           Isa::kBaseline, &kFloat,     baseline::float_tile,       float_block<102, 8>},
    {"bf16_amx",              kAmx,           &kBF16,      N_AVX3::bf16_amx_tile,      half_block<192, 16>},
    {"bf16_avx512_bf16",      kAvx512Bf16,    &kBF16,      N_AVX3::bf16_tile,          half_block<192, 6>},
    {"int8_amx",              kAmx,           &kInt8,      N_AVX3::int8_amx_tile,      int8_matrix_block},
    {"int8_avx512_vnni",      kAvx512Vnni,    &kInt8,      N_AVX3::int8_dot_tile,      int8_block},
    {"int8_avx512",           Isa::kAvx512,   &kInt8,      N_AVX3::int8_tile,          int8_block},
    {"int8_avx2_vnni",        kAvx2Vnni,      &kInt8,      N_AVX2::int8_dot_tile,      int8_block},
    {"int8_avx2",             Isa::kAvx2,     &kInt8,      N_AVX2::int8_segment_tile,  int8_block},
    {"int8_ssse3",            Isa::kBaseline, &kInt8,      baseline::int8_tile,        int8_block},
    {"widening_avx512",       Isa::kAvx512,   &kWidening,  N_AVX3::widening_tile,      weight_only_block<float>},
    {"widening_avx2",         Isa::kAvx2,     &kWidening,  N_AVX2::widening_tile,      weight_only_block<float>},
    {"widening_ssse3",        Isa::kBaseline, &kWidening,  baseline::widening_tile,    weight_only_block<float>},
    {"blockwise_avx512_vnni", kAvx512Vnni,    &kBlockwise, N_AVX3::blockwise_dot_tile, weight_only_block<int8_t>},
    {"blockwise_avx512",      Isa::kAvx512,   &kBlockwise, N_AVX3::blockwise_tile,     weight_only_block<int8_t>},
    {"blockwise_avx2_vnni",   kAvx2Vnni,      &kBlockwise, N_AVX2::blockwise_dot_tile, weight_only_block<int8_t>},
    {"blockwise_avx2",        Isa::kAvx2,     &kBlockwise, N_AVX2::blockwise_tile,     weight_only_block<int8_t>},
    {"blockwise_ssse3",       Isa::kBaseline, &kBlockwise, baseline::blockwise_tile,   weight_only_block<int8_t>},
    {"gguf_avx512_vnni",      kAvx512Vnni,    &kGguf,      nullptr, weight_only_block<int8_t>, N_AVX3::gguf_dot_tile},
    {"gguf_avx2_vnni",        kAvx2Vnni,      &kGguf,      nullptr, weight_only_block<int8_t>, N_AVX2::gguf_dot_tile},
    {"gguf_avx2",             Isa::kAvx2,     &kGguf,      nullptr, weight_only_block<int8_t>, N_AVX2::gguf_tile},
    {"gguf_ssse3",            Isa::kBaseline, &kGguf,      nullptr, weight_only_block<int8_t>, baseline::gguf_tile},
});
#else
constexpr Isa kNeonI8mm = Isa::kNeonDot | Isa::kNeonI8mm;

constexpr auto kTable = std::to_array<TableRow>({
    {"float_neon",         Isa::kBaseline, &kFloat,     baseline::float_tile,         float_block<102, 8>},
    {"bf16_neon_bf16",     Isa::kNeonBf16, &kBF16,      baseline::bf16_tile,          half_block<96, 8>},
    {"f16_neon_fp16",      Isa::kNeonFp16, &kF16,       baseline::f16_tile,           half_block<96, 4>},
    {"int8_neon_i8mm",     kNeonI8mm,      &kInt8,      baseline::int8_mmla_tile,     int8_matrix_block},
    {"int8_neon_dot",      Isa::kNeonDot,  &kInt8,      baseline::int8_dot_tile,      int8_block},
    {"int8_neon",          Isa::kBaseline, &kInt8,      baseline::int8_tile,          int8_block},
    {"widening_neon",      Isa::kBaseline, &kWidening,  baseline::widening_tile,      weight_only_block<float>},
    {"blockwise_neon_dot", Isa::kNeonDot,  &kBlockwise, baseline::blockwise_dot_tile, weight_only_block<int8_t>},
    {"blockwise_neon",     Isa::kBaseline, &kBlockwise, baseline::blockwise_tile,     weight_only_block<int8_t>},
    {"gguf_neon_dot",      Isa::kNeonDot,  &kGguf,      nullptr, weight_only_block<int8_t>, baseline::gguf_dot_tile},
    {"gguf_neon",          Isa::kBaseline, &kGguf,      nullptr, weight_only_block<int8_t>, baseline::gguf_tile},
});
#endif
// clang-format on

// The table with all other rows blank, so that naming it links none of their code.
constexpr auto rows_of(const RowTypes* types) {
  auto rows = kTable;
  for (TableRow& row : rows) {
    if (row.types != types) row = {};
  }
  return rows;
}

template <const RowTypes* kTypes, typename Weights>
std::optional<MicroKernel> best_row(Weights b, Isa isa) {
  static constexpr auto kCandidates = rows_of(kTypes);
  if constexpr (std::is_same_v<Weights, DType>) {
    if (std::ranges::count(kTypes->b, b) == 0) return std::nullopt;
  }
  for (const TableRow& row : kCandidates) {
    if (row.types != nullptr && row.runs_on(isa)) return row.with_weights(b);
  }
  return std::nullopt;
}

}  // namespace

MicroKernel float_micro_kernel(Isa isa) { return best_row<&kFloat>(DType::kF32, isa).value(); }

MicroKernel int8_micro_kernel(Isa isa) { return best_row<&kInt8>(DType::kI8, isa).value(); }

std::optional<MicroKernel> weight_only_micro_kernel(DType a, DType b, Isa isa) {
  return a == DType::kF32 ? best_row<&kWidening>(b, isa) : best_row<&kBlockwise>(b, isa);
}

MicroKernel block_micro_kernel(BlockType b, Isa isa) { return best_row<&kGguf>(b, isa).value(); }

std::optional<MicroKernel> half_micro_kernel(DType half, Isa isa) {
  return half == DType::kF16 ? best_row<&kF16>(half, isa) : best_row<&kBF16>(half, isa);
}

std::vector<MicroKernel> micro_kernels(Isa isa) {
  std::vector<MicroKernel> kernels;
  for (const TableRow& row : kTable) {
    if (!row.runs_on(isa)) continue;
    for (const DType b : row.types->b) kernels.push_back(row.with_weights(b));
    for (size_t b = 0; row.types == &kGguf && b < kBlockFormats.size(); ++b)
      kernels.push_back(row.with_weights(static_cast<BlockType>(b)));
  }
  return kernels;
}

}  // namespace npurt::cpu
