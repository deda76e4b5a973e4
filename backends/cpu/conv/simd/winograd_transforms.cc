#include "backends/cpu/conv/simd/winograd_transforms.h"

#include <array>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/conv/simd/winograd_transforms.cc"
#include <hwy/foreach_target.h>

#include "backends/cpu/vector_math.h"

HWY_BEFORE_NAMESPACE();
namespace npurt::cpu::HWY_NAMESPACE {
namespace {

using D = hn::ScalableTag<float>;
using V = hn::Vec<D>;
constexpr int kLanes = hn::MaxLanes(D());

constexpr float kA = 0.70710678119F;
constexpr float kB = 1.41421356237F;
// The Lagrange denominators of +-a and +-b. They are applied to the outputs, where they cost least.
constexpr float kScaleA = -1 / 1.5F;
constexpr float kScaleB = 1 / 6.0F;

template <int kCount>
struct Vectors {
  V v[kCount];
};
using Six = Vectors<6>;
using Four = Vectors<4>;

// y + c x
HWY_INLINE V plus(V y, float c, V x) { return hn::MulAdd(hn::Set(D(), c), x, y); }
HWY_INLINE V minus(V y, float c, V x) { return hn::NegMulAdd(hn::Set(D(), c), x, y); }

HWY_INLINE Six load_six(const float* first, int64_t stride) {
  Six six;
  NPURT_UNROLLED for (int i = 0; i < 6; ++i) six.v[i] = hn::LoadU(D(), first + i * stride);
  return six;
}

template <int kCount>
HWY_INLINE void store_all(const Vectors<kCount>& vectors, float* first, int64_t stride) {
  NPURT_UNROLLED for (int i = 0; i < kCount; ++i) hn::StoreU(vectors.v[i], D(), first + i * stride);
}

HWY_INLINE Six input_points(const Six& pixels) {
  const auto& d = pixels.v;
  const V even_a = minus(d[4], 2, d[2]);
  const V odd_a = minus(d[3], 2, d[1]);
  const V even_b = minus(d[4], 0.5F, d[2]);
  const V odd_b = minus(d[3], 0.5F, d[1]);
  return {{minus(hn::Add(d[0], even_a), 0.5F, d[2]), plus(even_a, kA, odd_a), minus(even_a, kA, odd_a),
           plus(even_b, kB, odd_b), minus(even_b, kB, odd_b),
           minus(hn::Sub(d[5], hn::Add(d[3], d[3])), 0.5F, odd_a)}};
}

// A kernel's points are the values of its polynomial.
HWY_INLINE Six weight_points(V g0, V g1, V g2) {
  const V even_a = plus(g0, 0.5F, g2);
  const V even_b = plus(g0, 2, g2);
  return {{g0, plus(even_a, kA, g1), minus(even_a, kA, g1), plus(even_b, kB, g1), minus(even_b, kB, g1), g2}};
}

HWY_INLINE Four outputs_of(const Six& points) {
  const auto& m = points.v;
  const V even_a = hn::Add(m[1], m[2]);
  const V odd_a = hn::Sub(m[1], m[2]);
  const V even_b = hn::Add(m[3], m[4]);
  const V odd_b = hn::Sub(m[3], m[4]);
  return {{plus(plus(m[0], kScaleA, even_a), kScaleB, even_b),
           plus(hn::Mul(hn::Set(D(), kScaleA * kA), odd_a), kScaleB * kB, odd_b),
           plus(hn::Mul(hn::Set(D(), kScaleA / 2), even_a), kScaleB * 2, even_b),
           plus(plus(m[5], kScaleA * kA / 2, odd_a), kScaleB * kB * 2, odd_b)}};
}

void transform_input(const float* pixels, int64_t row_stride, float* points, int64_t point_stride) {
  HWY_ALIGN float half_way[6][6 * 16];
  for (int column = 0; column < 6 * 16; column += kLanes) {
    store_all(input_points(load_six(pixels + column, row_stride)), &half_way[0][column], 6 * 16);
  }
  for (int row = 0; row < 6; ++row, points += 6 * point_stride) {
    NPURT_UNROLLED for (int lane = 0; lane < 16; lane += kLanes)
        store_all(input_points(load_six(&half_way[row][lane], 16)), points + lane, point_stride);
  }
}

template <int kRow>
void transform_weight_row(const float* kernels, int64_t channels, float* points, int64_t point_stride) {
  for (int64_t channel = 0; channel < channels; ++channel, kernels += 9 * 16, points += 16) {
    NPURT_UNROLLED for (int lane = 0; lane < 16; lane += kLanes) {
      V row[3];
      NPURT_UNROLLED for (int x = 0; x < 3; ++x) {
        const float* column = kernels + x * 16 + lane;
        row[x] =
            weight_points(hn::LoadU(D(), column), hn::LoadU(D(), column + 48), hn::LoadU(D(), column + 96))
                .v[kRow];
      }
      store_all(weight_points(row[0], row[1], row[2]), points + lane, point_stride);
    }
  }
}

void transform_weights(const float* kernels, int64_t channels, int row, float* points, int64_t point_stride) {
  constexpr std::array kRows{transform_weight_row<0>, transform_weight_row<1>, transform_weight_row<2>,
                             transform_weight_row<3>, transform_weight_row<4>, transform_weight_row<5>};
  kRows[row](kernels, channels, points, point_stride);
}

HWY_INLINE void store_nine_points(const float* pixels, int64_t pixel_stride, float* points,
                                  int64_t point_stride) {
  const auto pixel = [&](int i) HWY_ATTR { return hn::LoadU(D(), pixels + i * pixel_stride); };
  const V unused = hn::Zero(D());
  const Six even = input_points({{pixel(0), pixel(2), pixel(4), pixel(6), pixel(8), unused}});
  NPURT_UNROLLED for (int i = 0; i < 5; ++i) hn::StoreU(even.v[i], D(), points + i * point_stride);
  const Six odd = input_points({{unused, pixel(1), pixel(3), pixel(5), pixel(7), unused}});
  NPURT_UNROLLED for (int i = 1; i < 5; ++i) hn::StoreU(odd.v[i], D(), points + (4 + i) * point_stride);
}

void transform_strided_input(const float* pixels, int64_t row_stride, float* points, int64_t point_stride) {
  constexpr int64_t kRowFloats = int64_t{9} * 16;
  HWY_ALIGN float half_way[9][kRowFloats];
  for (int column = 0; column < kRowFloats; column += kLanes)
    store_nine_points(pixels + column, row_stride, &half_way[0][column], kRowFloats);
  for (int row = 0; row < 9; ++row, points += 9 * point_stride) {
    NPURT_UNROLLED for (int lane = 0; lane < 16; lane += kLanes)
        store_nine_points(&half_way[row][lane], 16, points + lane, point_stride);
  }
}

template <bool kOddRow, bool kOddColumns>
void transform_half_row(const float* kernels, int64_t channels, float place, float* points,
                        int64_t point_stride) {
  for (int64_t channel = 0; channel < channels; ++channel, kernels += 9 * 16, points += 16) {
    NPURT_UNROLLED for (int lane = 0; lane < 16; lane += kLanes) {
      const auto column = [&](int64_t x) HWY_ATTR {
        const auto tap = [&](int64_t y)
                             HWY_ATTR { return hn::LoadU(D(), kernels + (y * 3 + x) * 16 + lane); };
        return kOddRow ? hn::Mul(hn::Set(D(), place), tap(1)) : plus(tap(0), place, tap(2));
      };
      if constexpr (kOddColumns) {
        const auto times = [&](float c) HWY_ATTR { return hn::Mul(hn::Set(D(), c), column(1)); };
        store_all(Four{{times(kA), times(-kA), times(kB), times(-kB)}}, points + lane, point_stride);
      } else {
        const V g0 = column(0);
        const V g2 = column(2);
        store_all(Vectors<5>{{g0, plus(g0, kA, g2), minus(g0, kA, g2), plus(g0, kB, g2), minus(g0, kB, g2)}},
                  points + lane, point_stride);
      }
    }
  }
}

void transform_strided_weights(const float* kernels, int64_t channels, int half_row, float* points,
                               int64_t point_stride) {
  constexpr float kPlaces[]{0, kA, -kA, kB, -kB, kA, -kA, kB, -kB};
  constexpr std::array kHalves{transform_half_row<false, false>, transform_half_row<false, true>,
                               transform_half_row<true, false>, transform_half_row<true, true>};
  kHalves[(half_row / 2 >= 5 ? 2 : 0) + half_row % 2](kernels, channels, kPlaces[half_row / 2], points,
                                                      point_stride);
}

HWY_INLINE void store_result(V sum, const float* bias, const PanelOutput& out, int64_t pixel, int lane) {
  V value = bias == nullptr ? sum : hn::Add(sum, hn::LoadU(D(), bias + lane));
  NPURT_UNROLLED for (const Panels<const float>& addend : out.addends) {
    if (addend.data != nullptr)
      value = hn::Add(value, hn::LoadU(D(), addend.data + pixel * addend.row_stride + lane));
  }
  value = at_most(at_least(value, splat(value, out.lowest)), splat(value, out.highest));
  hn::StoreU(value, D(), out.target.data + pixel * out.target.row_stride + lane);
}

bool transform_output(const float* points, int64_t point_stride, const float* bias, const PanelOutput& shared,
                      int64_t width, int64_t rows, int64_t columns) {
  const PanelOutput out = shared;  // A local copy, which the stores cannot alias.
  HWY_ALIGN float half_way[4][6 * 16];
  for (int column = 0; column < 6; ++column) {
    NPURT_UNROLLED for (int lane = 0; lane < 16; lane += kLanes) {
      store_all(outputs_of(load_six(points + column * point_stride + lane, 6 * point_stride)),
                &half_way[0][column * 16 + lane], 6 * 16);
    }
  }
  V total = hn::Zero(D());
  for (int64_t row = 0; row < rows; ++row) {
    NPURT_UNROLLED for (int lane = 0; lane < 16; lane += kLanes) {
      const Four sums = outputs_of(load_six(&half_way[row][lane], 16));
      total = hn::Add(total, hn::Add(hn::Add(sums.v[0], sums.v[1]), hn::Add(sums.v[2], sums.v[3])));
      NPURT_UNROLLED for (int x = 0; x < 4; ++x) {
        if (x >= columns) break;
        store_result(sums.v[x], bias, out, row * width + x, lane);
      }
    }
  }
  return hn::AllTrue(D(), hn::IsFinite(total));
}

void replace_output(const float* sums, const float* bias, const PanelOutput& out, int64_t pixel) {
  for (int lane = 0; lane < 16; lane += kLanes)
    store_result(hn::LoadU(D(), sums + lane), bias, out, pixel, lane);
}

}  // namespace

constexpr WinogradTransforms kWinogradTransforms[]{
    {transform_input, transform_weights, transform_output, replace_output},
    {transform_strided_input, transform_strided_weights, transform_output, replace_output}};

}  // namespace npurt::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace npurt::cpu {

WinogradTransforms winograd_transforms(int64_t stride, Isa isa) {
  return NPURT_FOR_ISA(isa, kWinogradTransforms)[stride - 1];
}

}  // namespace npurt::cpu
#endif
