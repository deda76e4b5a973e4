// The tile of Arm's float16 arithmetic, which multiplies twice as many numbers at once as float32's.
#if defined(__aarch64__)

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/gemm/simd/arm_f16_panels.cc"
#include <hwy/foreach_target.h>

#include "backends/cpu/vector_math.h"
// After vector_math.h.
#include "backends/cpu/gemm/simd/half_tile.h"

HWY_BEFORE_NAMESPACE();
namespace npurt::cpu::HWY_NAMESPACE {
namespace {

// Lanes of float16 can be taken only from v0 to v15, and GCC 12 gives those to the sums and moves the rows in
// and out, so this loop is assembly as a whole. Each operand is loaded a step ahead, which a little core
// needs. v4 and v5 take turns with v6 and v7 to hold the weights.
// clang-format off
// A row's registers: eight of its elements, its two sums in float16, and its four in float32.
#define NPURT_ONE_ROW(X, ...) X(0, 8, 9, 16, 17, 18, 19, __VA_ARGS__)
#define NPURT_FOUR_ROWS(X, ...)                                                        \
  NPURT_ONE_ROW(X, __VA_ARGS__)             X(1, 10, 11, 20, 21, 22, 23, __VA_ARGS__) \
  X(2, 12, 13, 24, 25, 26, 27, __VA_ARGS__) X(3, 14, 15, 28, 29, 30, 31, __VA_ARGS__)

#define NPURT_LOAD_ROW(a, s0, s1, t0, t1, t2, t3, run) "ldr q" #a ", [%[a], #64 * " #run " + 16 * " #a "]\n"
// The first row and the one called `second` each load half of the next depth's weights.
#define NPURT_ADD(a, s0, s1, t0, t1, t2, t3, run, lane, b0, b1, next0, next1)                               \
  "fmla v" #s0 ".8h, v" #b0 ".8h, v" #a ".h[" #lane "]\n"                                                   \
  "fmla v" #s1 ".8h, v" #b1 ".8h, v" #a ".h[" #lane "]\n"                                                   \
  ".if " #a " == 0\n"          "ldr q" #next0 ", [%[b], #32 * (8 * " #run " + " #lane ") + 32]\n" ".endif\n" \
  ".if " #a " == %c[second]\n" "ldr q" #next1 ", [%[b], #32 * (8 * " #run " + " #lane ") + 48]\n" ".endif\n" \
  ".if " #lane " == 7\n"       NPURT_LOAD_ROW(a, s0, s1, t0, t1, t2, t3, (run + 1))               ".endif\n"
#define NPURT_CLEAR_SUMS(a, s0, s1, t0, t1, t2, t3, unused) "movi v" #s0 ".2d, #0\nmovi v" #s1 ".2d, #0\n"
#define NPURT_CLEAR_TOTALS(a, s0, s1, t0, t1, t2, t3, unused) \
  "movi v" #t0 ".2d, #0\nmovi v" #t1 ".2d, #0\nmovi v" #t2 ".2d, #0\nmovi v" #t3 ".2d, #0\n"
#define NPURT_WIDEN(a, s0, s1, t0, t1, t2, t3, unused)  \
  "fcvtl2 v6.4s, v" #s0 ".8h\n"                         \
  "fcvtl2 v7.4s, v" #s1 ".8h\n"                         \
  "fcvtl v" #s0 ".4s, v" #s0 ".4h\n"                    \
  "fcvtl v" #s1 ".4s, v" #s1 ".4h\n"                    \
  "fadd v" #t1 ".4s, v" #t1 ".4s, v6.4s\n"              \
  "fadd v" #t3 ".4s, v" #t3 ".4s, v7.4s\n"              \
  "fadd v" #t0 ".4s, v" #t0 ".4s, v" #s0 ".4s\n"        \
  "fadd v" #t2 ".4s, v" #t2 ".4s, v" #s1 ".4s\n"
#define NPURT_STORE(a, s0, s1, t0, t1, t2, t3, unused) \
  "st1 {v" #t0 ".4s-v" #t3 ".4s}, [%[sums]], #64\n"

#define NPURT_EIGHT_DEPTHS(ROWS, run)                                     \
  ROWS(NPURT_ADD, run, 0, 4, 5, 6, 7) ROWS(NPURT_ADD, run, 1, 6, 7, 4, 5) \
  ROWS(NPURT_ADD, run, 2, 4, 5, 6, 7) ROWS(NPURT_ADD, run, 3, 6, 7, 4, 5) \
  ROWS(NPURT_ADD, run, 4, 4, 5, 6, 7) ROWS(NPURT_ADD, run, 5, 6, 7, 4, 5) \
  ROWS(NPURT_ADD, run, 6, 4, 5, 6, 7) ROWS(NPURT_ADD, run, 7, 6, 7, 4, 5)

#define NPURT_F16_ROWS(ROWS, second_row)                                                                     \
  asm volatile(NPURT_FP16_DIRECTIVE                                                                          \
      ROWS(NPURT_LOAD_ROW, 0)                                                                                \
      "ldp q4, q5, [%[b]]\n"                                                                                 \
      ROWS(NPURT_CLEAR_TOTALS, )                                                                             \
      "1:\n"                                                                                                 \
      "cmp %[depth], %[terms]\n"                                                                             \
      "csel x9, %[depth], %[terms], lt\n"                                                                    \
      ROWS(NPURT_CLEAR_SUMS, )                                                                               \
      "2:\n"                                                                                                 \
      NPURT_EIGHT_DEPTHS(ROWS, 0)                                                                            \
      NPURT_EIGHT_DEPTHS(ROWS, 1)                                                                            \
      "subs x9, x9, #16\n"                                                                                   \
      "add %[a], %[a], #64 * 2\n"                                                                            \
      "add %[b], %[b], #32 * 16\n"                                                                           \
      "b.gt 2b\n"                                                                                            \
      "subs %[depth], %[depth], %[terms]\n"                                                                  \
      ROWS(NPURT_WIDEN, )                                                                                    \
      "b.gt 1b\n"                                                                                            \
      ROWS(NPURT_STORE, )                                                                                    \
      : [a] "+&r"(a), [b] "+&r"(b), [depth] "+&r"(depth), [sums] "+&r"(sums)                                 \
      : [terms] "r"(kFloat16Terms), [second] "i"(second_row)                                                 \
      : "memory", "cc", "x9", "v0", "v1", "v2", "v3", "v4", "v5", "v6", "v7", "v8", "v9", "v10", "v11",      \
        "v12", "v13", "v14", "v15", "v16", "v17", "v18", "v19", "v20", "v21", "v22", "v23", "v24", "v25",    \
        "v26", "v27", "v28", "v29", "v30", "v31")
// clang-format on

// Clang 14 does not know the directive's name for the extension.
#if defined(__clang__)
#define NPURT_FP16 __attribute__((target("fullfp16")))
#define NPURT_FP16_DIRECTIVE
#else
#define NPURT_FP16
#define NPURT_FP16_DIRECTIVE ".arch armv8.2-a+crypto+fp16\n"
#endif

NPURT_FP16 HWY_NOINLINE void f16_row(const std::byte* a, const uint16_t* b, int64_t depth, float* sums) {
  NPURT_F16_ROWS(NPURT_ONE_ROW, 0);
}

NPURT_FP16 HWY_NOINLINE void f16_rows(const std::byte* a, const uint16_t* b, int64_t depth, float* sums) {
  NPURT_F16_ROWS(NPURT_FOUR_ROWS, 1);
}

struct F16 {
  static constexpr int64_t kRows = 4;
  static constexpr int64_t kPanels = 1;
  static constexpr int64_t kRunBytes = 16;
  static constexpr int64_t kDepthUnit = 16;
  static constexpr bool kScales = true;
  struct Guard {};

  static HWY_INLINE float16x8x2_t narrow(const float* from, float factor) {
    const auto eight = [&](const float* numbers) HWY_ATTR {
      return vcvt_high_f16_f32(vcvt_f16_f32(vmulq_n_f32(vld1q_f32(numbers), factor)),
                               vmulq_n_f32(vld1q_f32(numbers + 4), factor));
    };
    return {eight(from), eight(from + 8)};
  }

  static void multiply(const std::byte* a, const uint16_t* b, int64_t /*b_panel_stride*/, int64_t depth,
                       int64_t rows, int64_t /*panels*/, float* sums) {
    (rows > 1 ? f16_rows : f16_row)(a, b, depth, sums);
  }
};

}  // namespace

RegisterTile f16_tile(DType /*b*/) { return HalfProduct<F16>::tile(1); }

}  // namespace npurt::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
