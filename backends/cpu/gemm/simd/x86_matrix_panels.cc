// The tiles of AMX, for int8 and bfloat16, and that of AVX512-BF16. Their instructions are inline assembly,
// so that they need no target of their own; GCC 12's AMX intrinsics also fail to say that they read memory.
#if defined(__x86_64__)

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/gemm/simd/x86_matrix_panels.cc"
#include <hwy/foreach_target.h>

#include "backends/cpu/vector_math.h"

#if HWY_TARGET == HWY_AVX3
// After vector_math.h.
#include "backends/cpu/gemm/simd/half_tile.h"
#include "backends/cpu/gemm/simd/int8_matrix_tile.h"

HWY_BEFORE_NAMESPACE();
namespace npurt::cpu::HWY_NAMESPACE {
namespace {

struct RoundsToBf16 {
  static constexpr bool kScales = false;

  static HWY_INLINE __m256i narrow(const float* from, float /*factor*/) {
    __m256i halves;
    asm("vcvtneps2bf16 %1, %0" : "=v"(halves) : "v"(_mm512_loadu_ps(from)));
    return halves;
  }
};

// Registers 0 to 3 hold the sums of 2 x 2 tiles, 4 and 5 hold a, and 6 and 7 hold b. Each has 16 rows of 64
// bytes, and a row of b is a step of a panel.
template <typename Element, typename Sum>
struct Amx {
  static constexpr int64_t kRows = 32;
  static constexpr int64_t kPanels = 2;
  static constexpr int64_t kRunBytes = 64;
  static constexpr int64_t kTileBytes = 16 * kRunBytes;

  // The host program may use the registers in another shape, and a thread that holds them is slower to
  // switch.
  struct Guard {
    Guard() {
      struct Config {
        uint8_t palette[16];
        uint16_t row_bytes[16];
        uint8_t rows[16];
      };
      static constexpr Config kConfig{
          {1}, {64, 64, 64, 64, 64, 64, 64, 64}, {16, 16, 16, 16, 16, 16, 16, 16}};
      asm volatile("ldtilecfg %0" : : "m"(kConfig));
    }
    ~Guard() { asm volatile("tilerelease"); }
    Guard(const Guard&) = delete;
    Guard& operator=(const Guard&) = delete;
  };

  template <int kRegister>
  static HWY_INLINE void load(const void* from) {
    asm volatile("tileloadd (%0,%1,1), %%tmm%c2" : : "r"(from), "r"(kRunBytes), "i"(kRegister) : "memory");
  }

  template <int kRow, int kPanel>
  static HWY_INLINE void add_product() {
    if constexpr (sizeof(Element) == 1) {
      asm volatile("tdpbusd %%tmm%c0, %%tmm%c1, %%tmm%c2"
                   :
                   : "i"(6 + kPanel), "i"(4 + kRow), "i"(2 * kPanel + kRow));
    } else {
      asm volatile("tdpbf16ps %%tmm%c0, %%tmm%c1, %%tmm%c2"
                   :
                   : "i"(6 + kPanel), "i"(4 + kRow), "i"(2 * kPanel + kRow));
    }
  }

  template <int kRegister>
  static HWY_INLINE void store(Sum* sums) {
    asm volatile("tilestored %%tmm%c2, (%0,%1,1)"
                 :
                 : "r"(sums + int64_t{kRegister} * 16 * 16), "r"(kRunBytes), "i"(kRegister)
                 : "memory");
  }

  static void multiply(const std::byte* a, const Element* b, int64_t b_panel_stride, int64_t depth,
                       int64_t rows, int64_t panels, Sum* sums) {
    constexpr int64_t kDepth = kRunBytes / sizeof(Element);
    const bool is_tall = rows > 16;
    const bool is_wide = panels > 1;
    asm volatile("tilezero %tmm0\n\ttilezero %tmm1\n\ttilezero %tmm2\n\ttilezero %tmm3");
    for (int64_t k = 0; k < depth; k += kDepth, a += 2 * kTileBytes, b += 16 * kDepth) {
      load<4>(a);
      load<6>(b);
      add_product<0, 0>();
      if (is_tall) {
        load<5>(a + kTileBytes);
        add_product<1, 0>();
      }
      if (!is_wide) continue;
      load<7>(b + b_panel_stride);
      add_product<0, 1>();
      if (is_tall) add_product<1, 1>();
    }
    store<0>(sums);
    if (is_tall) store<1>(sums);
    if (is_wide) store<2>(sums);
    if (is_tall && is_wide) store<3>(sums);
  }
};

struct AmxBf16 : Amx<uint16_t, float>, RoundsToBf16 {
  static constexpr int64_t kDepthUnit = 32;
};

struct AmxInt8 : Amx<int8_t, int32_t> {
  static constexpr int64_t kStepUnit = 16;

  // A file's panels are AMX's own layout. They are copied only where a register would reach past their end.
  static Panels<const int8_t> panels(const Int8ProductArgs& args, int64_t first, int64_t count, int64_t steps,
                                     int8_t* room) {
    const int8_t* b = args.b + first * args.b_panel_stride;
    if (steps == args.step_count) return {b, kStepBytes, args.b_panel_stride};
    for (int64_t panel = 0; panel < count; ++panel) {
      int8_t* to = room + panel * steps * kStepBytes;
      std::memcpy(to, b + panel * args.b_panel_stride, args.step_count * kStepBytes);
      std::memset(to + args.step_count * kStepBytes, 0, (steps - args.step_count) * kStepBytes);
    }
    return {room, kStepBytes, steps * kStepBytes};
  }
};

struct Avx512Bf16 : RoundsToBf16 {
  static constexpr int64_t kRows = 6;
  static constexpr int64_t kPanels = 4;
  static constexpr int64_t kRunBytes = 2 * kHalfBlockDepth;  // A row is in one piece.
  static constexpr int64_t kDepthUnit = 16;
  struct Guard {};

  template <int kHeight, int kWidth>
  static HWY_NOINLINE void tile(const std::byte* a, const uint16_t* b, int64_t b_panel_stride, int64_t depth,
                                float* out) {
    __m512 sums[kHeight][kWidth];
    NPURT_UNROLLED for (int i = 0; i < kHeight * kWidth; ++i) sums[i / kWidth][i % kWidth] =
        _mm512_setzero_ps();
    for (const std::byte* end = a + 2 * depth; a != end; a += 4, b += 32) {
      __m512i weights[kWidth];
      NPURT_UNROLLED for (int p = 0; p < kWidth; ++p) weights[p] = _mm512_loadu_si512(b + p * b_panel_stride);
      NPURT_UNROLLED for (int r = 0; r < kHeight; ++r) {
        int32_t pair = 0;
        std::memcpy(&pair, a + r * kRunBytes, sizeof(pair));
        const __m512i spread = _mm512_set1_epi32(pair);
        NPURT_UNROLLED for (int p = 0; p < kWidth; ++p) {
          __m512 sum = sums[r][p];  // GCC would keep an array in memory if assembly wrote to it.
          asm("vdpbf16ps %2, %1, %0" : "+v"(sum) : "v"(spread), "v"(weights[p]));
          sums[r][p] = sum;
        }
      }
    }
    NPURT_UNROLLED for (int i = 0; i < kHeight * kWidth; ++i)
        _mm512_store_ps(out + (i % kWidth * kRows + i / kWidth) * 16, sums[i / kWidth][i % kWidth]);
  }

  // Rows go up to the next of 1, 2, 4 and 6.
  template <int kWidth>
  static auto tile_for(int64_t rows) {
    return rows > 4 ? tile<6, kWidth>
                    : (rows > 2 ? tile<4, kWidth> : (rows > 1 ? tile<2, kWidth> : tile<1, kWidth>));
  }

  static void multiply(const std::byte* a, const uint16_t* b, int64_t b_panel_stride, int64_t depth,
                       int64_t rows, int64_t panels, float* sums) {
    if (panels == 4) return tile_for<4>(rows)(a, b, b_panel_stride, depth, sums);
    if (panels >= 2) tile_for<2>(rows)(a, b, b_panel_stride, depth, sums);
    if (const int64_t last = panels - 1; last % 2 == 0)
      tile_for<1>(rows)(a, b + last * b_panel_stride, b_panel_stride, depth, sums + last * kRows * 16);
  }
};

}  // namespace

RegisterTile int8_amx_tile(DType /*b*/) { return Int8MatrixProduct<AmxInt8>::tile(); }
RegisterTile bf16_amx_tile(DType /*b*/) { return HalfProduct<AmxBf16>::tile(2); }
RegisterTile bf16_tile(DType /*b*/) { return HalfProduct<Avx512Bf16>::tile(2); }

}  // namespace npurt::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
#endif

#endif
