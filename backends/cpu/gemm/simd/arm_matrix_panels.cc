// The tiles of Arm's smmla and bfmmla. Each multiplies two rows by two columns, over 8 bytes of depth, so a
// vector of a is two rows of a RowTiles' run, and a step of a panel is eight vectors.
#if defined(__aarch64__)

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/gemm/simd/arm_matrix_panels.cc"
#include <hwy/foreach_target.h>

#include "backends/cpu/vector_math.h"
// After vector_math.h.
#include "backends/cpu/gemm/simd/half_tile.h"
#include "backends/cpu/gemm/simd/int8_matrix_tile.h"

HWY_BEFORE_NAMESPACE();
namespace npurt::cpu::HWY_NAMESPACE {
namespace {

// The instructions are inline assembly, so that they need no target of their own.
#define NPURT_ARCH ".arch armv8.6-a+crypto+i8mm+bf16\n"

// A little core runs in order, and keeps its multipliers busy only if each load takes four registers and
// comes a step ahead, and if the addresses are computed together. GCC 12 spills such groups of registers, so
// this loop is assembly as a whole. v0 to v7 and v8 to v15 take turns to hold a step, and the rest hold the
// sums.
// clang-format off
#define NPURT_TWO_ROWS(OP, a, b0, b1, b2, b3, s0, s1, s2, s3) OP(s0, a, b0) OP(s1, a, b1) OP(s2, a, b2) OP(s3, a, b3)
#define NPURT_TWO_STEPS(OP, a1, b1, a2, b2)                  \
  "ld1 {v8.16b-v11.16b}, [" a1 "]\n"                         \
  NPURT_TWO_ROWS(OP, 0, 4, 5, 6, 7, 16, 17, 18, 19)          \
  "ld1 {v12.16b-v15.16b}, [" b1 "]\n"                        \
  NPURT_TWO_ROWS(OP, 1, 4, 5, 6, 7, 20, 21, 22, 23)          \
  NPURT_TWO_ROWS(OP, 2, 4, 5, 6, 7, 24, 25, 26, 27)          \
  NPURT_TWO_ROWS(OP, 3, 4, 5, 6, 7, 28, 29, 30, 31)          \
  "ld1 {v0.16b-v3.16b}, [" a2 "]\n"                          \
  NPURT_TWO_ROWS(OP, 8, 12, 13, 14, 15, 16, 17, 18, 19)      \
  "ld1 {v4.16b-v7.16b}, [" b2 "]\n"                          \
  NPURT_TWO_ROWS(OP, 9, 12, 13, 14, 15, 20, 21, 22, 23)      \
  NPURT_TWO_ROWS(OP, 10, 12, 13, 14, 15, 24, 25, 26, 27)     \
  NPURT_TWO_ROWS(OP, 11, 12, 13, 14, 15, 28, 29, 30, 31)
// Two rows of the result, from four sums of 2 x 2.
#define NPURT_STORE_ROWS(s0, s1, s2, s3)                     \
  "zip1 v0.2d, v" #s0 ".2d, v" #s1 ".2d\n"                   \
  "zip1 v1.2d, v" #s2 ".2d, v" #s3 ".2d\n"                   \
  "zip2 v2.2d, v" #s0 ".2d, v" #s1 ".2d\n"                   \
  "zip2 v3.2d, v" #s2 ".2d, v" #s3 ".2d\n"                   \
  "stp q0, q1, [%[sums]], #64\n"                             \
  "stp q2, q3, [%[sums]], #64\n"
#define NPURT_EIGHT_BY_EIGHT(OP)                                                                              \
  asm volatile(NPURT_ARCH                                                                                     \
      "ld1 {v0.16b-v3.16b}, [%[a]]\n"                                                                         \
      "ld1 {v4.16b-v7.16b}, [%[b]]\n"                                                                         \
      ".irp s, 16, 17, 18, 19, 20, 21, 22, 23, 24, 25, 26, 27, 28, 29, 30, 31\n"                              \
      "movi v\\s\\().2d, #0\n"                                                                                \
      ".endr\n"                                                                                               \
      "subs %[steps], %[steps], #8\n"                                                                         \
      "b.lt 2f\n"                                                                                             \
      "1:\n"                                                                                                  \
      ".irp i, 1, 2, 3, 4, 5, 6, 7\n"                                                                         \
      "add x\\i, %[a], #64 * \\i\n"                                                                           \
      "add x1\\i, %[b], #128 * \\i\n"                                                                         \
      ".endr\n"                                                                                               \
      "add %[a], %[a], #64 * 8\n"                                                                             \
      "add %[b], %[b], #128 * 8\n"                                                                            \
      "subs %[steps], %[steps], #8\n"                                                                         \
      NPURT_TWO_STEPS(OP, "x1", "x11", "x2", "x12")                                                           \
      NPURT_TWO_STEPS(OP, "x3", "x13", "x4", "x14")                                                           \
      NPURT_TWO_STEPS(OP, "x5", "x15", "x6", "x16")                                                           \
      NPURT_TWO_STEPS(OP, "x7", "x17", "%[a]", "%[b]")                                                        \
      "b.ge 1b\n"                                                                                             \
      "2:\n"                                                                                                  \
      "adds %[steps], %[steps], #8\n"                                                                         \
      "b.eq 4f\n"                                                                                             \
      "3:\n"                                                                                                  \
      "add x1, %[a], #64\n"                                                                                   \
      "add x11, %[b], #128\n"                                                                                 \
      "add %[a], %[a], #64 * 2\n"                                                                             \
      "add %[b], %[b], #128 * 2\n"                                                                            \
      "subs %[steps], %[steps], #2\n"                                                                         \
      NPURT_TWO_STEPS(OP, "x1", "x11", "%[a]", "%[b]")                                                        \
      "b.gt 3b\n"                                                                                             \
      "4:\n"                                                                                                  \
      NPURT_STORE_ROWS(16, 17, 18, 19) NPURT_STORE_ROWS(20, 21, 22, 23)                                       \
      NPURT_STORE_ROWS(24, 25, 26, 27) NPURT_STORE_ROWS(28, 29, 30, 31)                                       \
      : [a] "+r"(a), [b] "+r"(b), [steps] "+r"(steps), [sums] "+r"(sums)                                      \
      :                                                                                                       \
      : "memory", "cc", "x1", "x2", "x3", "x4", "x5", "x6", "x7", "x11", "x12", "x13", "x14", "x15", "x16",   \
        "x17", "v0", "v1", "v2", "v3", "v4", "v5", "v6", "v7", "v8", "v9", "v10", "v11", "v12", "v13", "v14", \
        "v15", "v16", "v17", "v18", "v19", "v20", "v21", "v22", "v23", "v24", "v25", "v26", "v27", "v28",     \
        "v29", "v30", "v31")
#define NPURT_SMMLA(sum, a, b) "smmla v" #sum ".4s, v" #a ".16b, v" #b ".16b\n"
#define NPURT_BFMMLA(sum, a, b) "bfmmla v" #sum ".4s, v" #a ".8h, v" #b ".8h\n"
// clang-format on

// Eight rows by half a panel, over an even number of steps.
HWY_NOINLINE void smmla_half_panel(const std::byte* a, const int8_t* b, int64_t steps, int32_t* sums) {
  NPURT_EIGHT_BY_EIGHT(NPURT_SMMLA);
}

HWY_NOINLINE void bfmmla_half_panel(const std::byte* a, const uint16_t* b, int64_t steps, float* sums) {
  NPURT_EIGHT_BY_EIGHT(NPURT_BFMMLA);
}

struct Mmla {
  static constexpr int64_t kRows = 8;
  static constexpr int64_t kPanels = 1;
  static constexpr int64_t kRunBytes = 8;
  struct Guard {};
};

struct MmlaInt8 : Mmla {
  static constexpr int64_t kStepUnit = 4;

  // A file holds four bytes of each column together, so two of its steps are zipped into one.
  static Panels<const int8_t> panels(const Int8ProductArgs& args, int64_t panel, int64_t /*count*/,
                                     int64_t steps, int8_t* room) {
    static constexpr int8_t kZeros[kStepBytes]{};
    const int8_t* b = args.b + panel * args.b_panel_stride;
    const int64_t count = args.step_count;
    for (int64_t step = 0; step < steps; step += 2) {
      const int8_t* first = step < count ? b + step * kStepBytes : kZeros;
      const int8_t* second = step + 1 < count ? first + kStepBytes : kZeros;
      NPURT_UNROLLED for (int64_t i = 0; i < kStepBytes; i += 16) {
        const int32x4_t x = vreinterpretq_s32_s8(vld1q_s8(first + i));
        const int32x4_t y = vreinterpretq_s32_s8(vld1q_s8(second + i));
        vst1q_s8(room + step * kStepBytes + 2 * i, vreinterpretq_s8_s32(vzip1q_s32(x, y)));
        vst1q_s8(room + step * kStepBytes + 2 * i + 16, vreinterpretq_s8_s32(vzip2q_s32(x, y)));
      }
    }
    return {room};
  }

  static void multiply(const std::byte* a, const int8_t* b, int64_t /*b_panel_stride*/, int64_t depth,
                       int64_t /*rows*/, int64_t /*panels*/, int32_t* sums) {
    for (const int64_t column : {0, 8}) smmla_half_panel(a, b + column * 8, depth / 8, sums + column);
  }
};

struct MmlaBf16 : Mmla {
  static constexpr int64_t kDepthUnit = 16;
  static constexpr bool kScales = false;

  static HWY_INLINE uint16x8x2_t narrow(const float* from, float /*factor*/) {
    const auto eight = [](const float* numbers) HWY_ATTR {
      uint16x8_t halves;
      asm(NPURT_ARCH "bfcvtn %0.4h, %1.4s\nbfcvtn2 %0.8h, %2.4s"
          : "=&w"(halves)
          : "w"(vld1q_f32(numbers)), "w"(vld1q_f32(numbers + 4)));
      return halves;
    };
    return {eight(from), eight(from + 8)};
  }

  // One or two rows, as in decoding a token. The order of the sums is the whole tile's.
  static HWY_NOINLINE void two_rows(const std::byte* a, const uint16_t* b, int64_t steps, float* out) {
    float32x4_t sums[8];
    NPURT_UNROLLED for (int i = 0; i < 8; ++i) sums[i] = vdupq_n_f32(0);
    for (; steps > 0; --steps, a += kRows * kRunBytes, b += 64) {
      const uint8x16_t rows = vld1q_u8(reinterpret_cast<const uint8_t*>(a));
      NPURT_UNROLLED for (int64_t i = 0; i < 8; ++i) {
        float32x4_t sum = sums[i];  // GCC would keep an array in memory if assembly wrote to it.
        asm(NPURT_ARCH "bfmmla %0.4s, %1.8h, %2.8h" : "+w"(sum) : "w"(rows), "w"(vld1q_u16(b + 8 * i)));
        sums[i] = sum;
      }
    }
    NPURT_UNROLLED for (int64_t i = 0; i < 8; ++i) {
      vst1_f32(out + 2 * i, vget_low_f32(sums[i]));
      vst1_f32(out + 16 + 2 * i, vget_high_f32(sums[i]));
    }
  }

  static void multiply(const std::byte* a, const uint16_t* b, int64_t /*b_panel_stride*/, int64_t depth,
                       int64_t rows, int64_t /*panels*/, float* sums) {
    if (rows <= 2) return two_rows(a, b, depth / 4, sums);
    for (const int64_t column : {0, 8}) bfmmla_half_panel(a, b + column * 4, depth / 4, sums + column);
  }
};

}  // namespace

RegisterTile int8_mmla_tile(DType /*b*/) { return Int8MatrixProduct<MmlaInt8>::tile(); }
RegisterTile bf16_tile(DType /*b*/) { return HalfProduct<MmlaBf16>::tile(4); }

}  // namespace npurt::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
